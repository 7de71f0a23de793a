package ledger

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
)

// Effect is the record of one intended change: its progress, and what is known of the call that made it.
type Effect struct {
	ID string
	// Version counts the record's writes.
	Version int
	// RoutineWrites counts the latest of those that changed nothing on which a person's decision could rest.
	RoutineWrites int
	lifecycle.Effect
	Call
	Hashes
	Footprint
	// Receipts name the calls that made the effect or were given its answer, the maker's first.
	Receipts []Receipt

	// Credentials are encrypted, and are erased once no later request can need them.
	Credentials []byte
	// Secrets outlast Credentials, so that a credential which an answer echoes can still be hidden.
	Secrets []SecretDigest
	// Locked is true while the effect holds its route's lock.
	Locked bool

	blobs
	stored *Effect // as it was read, to tell which indexes a write must change
}

// Call describes the call that made an effect.
type Call struct {
	// Route is the route's id. RouteVersion names the stored copy of that route, as it was at the claim.
	Route, RouteVersion string
	// FirstRouteVersion is set once a person has had the effect go on by another version.
	FirstRouteVersion string
	Method, Path      string
	Run, Step         string
	// Agent is "" unless the config had `access.agents`.
	Agent string
	// Scope is "" if it is the step.
	Scope string
	// SeenAt is when the call arrived by the wall clock, by which a send time in its body is recognised.
	SeenAt time.Time
	// Skew is the ledger's when the effect got its upstream key.
	Skew time.Duration
	// Trace names the span of the call that sent or held the effect, if that was recorded.
	Trace string
}

// Hashes are how later calls find an effect, and are compared with it.
type Hashes struct {
	// Identity covers the route, the tenant, the targets and the key.
	Identity    Hash
	Fingerprint Hash
	// Principal covers the credentials.
	Principal Hash
	// Context covers the context headers and the stdio server. It is "" if the effect was claimed in format 1 or 2.
	Context Hash
	// Resource is set on a keyless PUT or DELETE. It finds the last of those that was sent to the same path.
	Resource Hash
	// Lock is the hash of the route's `lock`.
	Lock Hash
	// Denial is set on a route with `approval`. It finds a denial of the same request under any key.
	Denial Hash
	// Account covers the upstream's origin, the tenant and the targets. Only writes to one account override one another.
	Account Hash
	// These three are set under `key: auto`, and cover the run and the scope. Alias finds an effect with a caller's
	// key by its fingerprint, Values finds an effect by its values in any spelling, and Group lists those with equal targets.
	Alias, Values, Group Hash
	// Quota is set outside a run on a route with `limit`. It lists the effects that count towards that limit.
	Quota Hash
	// NewSession is set if the answer gave its caller a session cookie, which the retry will bring.
	NewSession Session
}

// Session is a caller's Principal with other cookies. Identity is set if that changes the effect's identity too.
type Session struct{ Principal, Identity Hash }

// IsFormat2 reports whether the effect was claimed in format 1 or 2, whose hashes cover fewer headers.
func (e *Effect) IsFormat2() bool { return e.Context == "" }

// IsAsSeen reports whether nothing that matters to a person has changed since this version.
func (e *Effect) IsAsSeen(version int) bool {
	return e.Version-e.RoutineWrites <= version && version <= e.Version
}

// Has reports whether a blob is on record.
func (e *Effect) Has(kind BlobKind) bool { return e.pieces[kind] > 0 || len(e.inline[kind]) > 0 }

// IsLarge reports whether a blob is too large to be read just for a comparison.
func (e *Effect) IsLarge(kind BlobKind) bool { return e.pieces[kind] > 1 }

// DeferredResource finds the last keyless PUT or DELETE that the effect's run and step deferred to its path. It is "" for any other effect.
func (e *Effect) DeferredResource() Hash {
	if !e.Deferral.On || e.Resource == "" {
		return ""
	}
	return HashOf(sha256.Sum256(fmt.Appendf(nil, "%q %q %q", e.Resource, e.Run, e.Step)))
}

// InheritRecord makes e the next request of a rejected or an approved effect, under the same id and with its history.
func (e *Effect) InheritRecord(prior *Effect) {
	e.ID, e.Version, e.State, e.CreatedAt, e.History = prior.ID, prior.Version, prior.State, prior.CreatedAt, prior.History
	e.Send.Count, e.Send.Stragglers, e.blobs, e.stored = prior.Send.Count, prior.Send.Stragglers, prior.blobs, prior.stored
	e.Written = prior.Written
}

// markStored notes the record as it now is in the store.
func (e *Effect) markStored() {
	stored := *e
	stored.Runs, stored.stored = slices.Clone(e.Runs), nil
	e.stored = &stored
}
