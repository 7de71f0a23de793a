package ledger

import (
	"slices"
	"time"
)

// State is where an effect stands.
type State string

// The states of an effect.
const (
	Held     State = "held"
	Sending  State = "sending"
	Done     State = "done"
	Rejected State = "rejected"
	Unknown  State = "unknown"
	Undoing  State = "undoing"
	Undone   State = "undone"
	Stuck    State = "stuck"
)

// States lists them.
func States() []State { return []State{Held, Sending, Done, Rejected, Unknown, Undoing, Undone, Stuck} }

// Settled reports whether nothing more is due to happen in this state.
func (s State) Settled() bool { return s == Done || s == Rejected || s == Undone }

// Keying says where an effect's identity came from.
type Keying string

// The keyings.
const (
	ByCaller    Keying = "caller"
	ByDerived   Keying = "derived"
	ByBusiness  Keying = "business"
	WithoutAKey Keying = "none"
)

// Resend says why an unknown effect is being sent again.
type Resend int

// The reasons to send again.
const (
	NoResend     Resend = iota
	Deduplicated        // the upstream knows its key
	Repeatable          // it is a PUT or a DELETE
	Blind               // on_unknown: retry, or a person's force
)

// Claim names one send by one process. Only its holder may record that send's result.
type Claim struct {
	Owner  string
	Number int64
}

// Effect is the record of one intended change.
type Effect struct {
	ID string
	// Version counts the record's writes.
	Version int
	State   State
	// Reason says why the effect is held, rejected, unknown or stuck.
	Reason string

	// Route is the route's id, and Plan the version of it under which the effect was claimed.
	Route, Plan  string
	Method, Path string
	// Run and Step are those of the call that claimed it.
	Run, Step string

	Keying      Keying
	Identity    Hash // of the route, the tenant and the key
	Fingerprint Hash
	// Resource is set on a keyless PUT or DELETE. It finds the last of those that was sent to the same path.
	Resource    Hash
	Principal   Hash   // of the credentials
	Credentials []byte // encrypted; erased once no later request can need them
	// Context is the hash of the call's context headers and its stdio server. It is "" if the effect was claimed in format 1 or 2.
	Context Hash
	// NewSession is set if the answer gave its caller a session cookie, which the retry will bring.
	NewSession Session
	// Secrets outlast Credentials, so that a credential which an answer echoes can still be hidden.
	Secrets []SecretDigest

	// Key goes upstream, and was first sent at KeySince. The upstream is known to keep it for KeyTTL.
	Key      string
	KeySince time.Time
	KeyTTL   time.Duration
	// OwnKey is true if the sidecar made Key. Rekeyed is true if Key replaces the caller's too.
	// KeySpent is true if the upstream may have stored a rejection under it.
	OwnKey, Rekeyed, KeySpent bool

	Claim  Claim
	Resend Resend
	Sends  int
	// Stragglers are the sends and undos that a replica which lost its lease may still make.
	Stragglers []Straggler
	// Abandoned counts sends that may have happened, and were given up for a Blind one.
	Abandoned int
	// Doubted is true once the effect has been unknown.
	Doubted                      bool
	CreatedAt, SentAt, SendEnded time.Time

	// Status is that of the answer that settled it, or of the last one.
	Status int
	// Unfinished is true if that answer asked for more input. The call that brings it goes on under this id and key.
	Unfinished bool
	// Recovered is true if the answer came from a lookup or an operator.
	Recovered bool
	// Undelivered is true of a keyless effect that is done, while its caller does not know.
	Undelivered bool

	Lookups  int
	LookupAt time.Time

	// Members are the runs that hold the effect: those not yet closed, and not yet past it in an abort.
	Members []Member
	// Kept is true once someone relies on the effect who can no longer abort.
	Kept bool
	// Waived is true if a person chose to keep it, when its undo was stuck.
	Waived bool
	// Undoable is true if its plan has an undo, and AnyOrder if that need not wait for later effects.
	Undoable, AnyOrder bool
	Undo               UndoProgress

	Approval Approval
	Deferral Deferral
	// Lock is the hash of its route's `lock`, and Locked is true while it has that lock.
	Lock   Hash
	Locked bool
	// Read is true if it changes nothing, and is only recorded.
	Read bool

	Retention  time.Duration
	RetainFrom time.Time

	History []Event
	// Trace names the span of the call that sent or held it, if that was recorded.
	Trace string

	blobs
	stored *Effect // as it was read, to tell which indexes a write must change
}

// Session is a caller's Principal with other cookies. Identity is set if that changes the effect's identity too.
type Session struct{ Principal, Identity Hash }

// Member is a run's hold on an effect.
type Member struct {
	Run string
	Seq int
	// Alias is the identity that the run's call would have had with a derived key. It finds the
	// effect when the call comes again under another key.
	Alias Hash
}

// Event is a line of an effect's or a run's history. By is set on a person's decision.
type Event struct {
	At               time.Time
	What, Detail, By string
}

// Decision is who asks for a change, and why.
type Decision struct {
	By, Reason string
	// Trace names the span of the request that asks, if that is recorded.
	Trace string
}

const maxHistory = 64

// logged adds an event. Past the limit it drops the oldest but the first, and decisions last of all.
func logged(history []Event, e Event) []Event {
	if len(history) >= maxHistory {
		drop := 1 + max(0, slices.IndexFunc(history[1:], func(e Event) bool { return e.By == "" }))
		history = slices.Concat(history[:drop], history[drop+1:])
	}
	return append(slices.Clip(history), e)
}

func (e *Effect) note(now time.Time, what, detail string) {
	e.History = logged(e.History, Event{At: now, What: what, Detail: detail})
}

// Member finds the run's hold on the effect.
func (e *Effect) Member(run string) (Member, bool) {
	if i := slices.IndexFunc(e.Members, func(m Member) bool { return m.Run == run }); i >= 0 {
		return e.Members[i], true
	}
	return Member{}, false
}

// Shared reports whether anyone but this run relies on the effect.
func (e *Effect) Shared(run string) bool {
	return e.Kept || slices.ContainsFunc(e.Members, func(m Member) bool { return m.Run != run })
}

// ExpiresAt is zero while the effect is unsettled or a run holds it.
func (e *Effect) ExpiresAt() time.Time {
	if !e.State.Settled() || len(e.Members) > 0 {
		return time.Time{}
	}
	at := e.RetainFrom.Add(e.Retention)
	// Only this record keeps the caller's key from going out again, and bringing back the undone answer.
	if forgotten := e.KeySince.Add(e.KeyTTL); (e.State == Undone || e.Rekeyed) && e.Keying == ByCaller && forgotten.After(at) {
		return forgotten
	}
	return at
}

// Expired reports whether the effect counts as forgotten, whether or not it has been removed yet.
func (e *Effect) Expired(now time.Time) bool {
	at := e.ExpiresAt()
	return !at.IsZero() && !now.Before(at)
}

// IsFormat2 reports whether the effect was claimed in format 1 or 2, whose hashes cover fewer headers.
func (e *Effect) IsFormat2() bool { return e.Context == "" }

// Has reports whether a blob is on record.
func (e *Effect) Has(kind BlobKind) bool { return e.pieces[kind] > 0 || len(e.inline[kind]) > 0 }

// FreesKey reports whether a call with this effect's key would be a new send.
func (e *Effect) FreesKey(now time.Time) bool {
	return e.State == Undone || e.Proposed() || e.State == Rejected && !e.Has(AnswerBlob) || e.Expired(now)
}

func (e *Effect) needsCredentials() bool {
	return !e.State.Settled() || e.State == Done && e.Undoable && !e.Kept && len(e.Members) > 0
}

func (e *Effect) fields(c *codec) {
	number(c, &e.Version)
	text(c, &e.State)
	text(c, &e.Keying)
	for _, s := range []*string{&e.Reason, &e.Route, &e.Plan, &e.Method, &e.Path, &e.Run, &e.Step, &e.Key} {
		text(c, s)
	}
	for _, h := range []*Hash{&e.Identity, &e.Fingerprint, &e.Resource, &e.Principal} {
		text(c, h)
	}
	text(c, &e.Credentials)
	for _, f := range []*bool{&e.OwnKey, &e.Rekeyed, &e.KeySpent, &e.Doubted, &e.Recovered, &e.Undelivered, &e.Kept, &e.Waived, &e.Undoable, &e.AnyOrder} {
		c.flag(f)
	}
	for _, t := range []*time.Time{&e.KeySince, &e.CreatedAt, &e.SentAt, &e.SendEnded, &e.LookupAt, &e.RetainFrom} {
		c.time(t)
	}
	for _, n := range []*int{&e.Sends, &e.Abandoned, &e.Status, &e.Lookups} {
		number(c, n)
	}
	number(c, &e.Resend)
	number(c, &e.Retention)
	number(c, &e.KeyTTL)
	text(c, &e.Claim.Owner)
	number(c, &e.Claim.Number)
	c.nested(func(c *codec) {
		for i := range e.pieces {
			number(c, &e.pieces[i])
		}
	})
	c.nested(e.Undo.fields)
	list(c, &e.Members, (*Member).fields)
	list(c, &e.History, (*Event).fields)
	c.nested(e.guardFields)
	text(c, &e.Trace)
	c.nested(func(c *codec) {
		for i := range e.inline {
			text(c, &e.inline[i])
		}
	})
	list(c, &e.Stragglers, (*Straggler).fields)
	c.flag(&e.Unfinished)
	text(c, &e.Context)
	list(c, &e.Secrets, (*SecretDigest).fields)
	text(c, &e.NewSession.Principal)
	text(c, &e.NewSession.Identity)
}

func (m *Member) fields(c *codec) {
	text(c, &m.Run)
	number(c, &m.Seq)
	text(c, &m.Alias)
}

func (e *Event) fields(c *codec) {
	c.time(&e.At)
	text(c, &e.What)
	text(c, &e.Detail)
	text(c, &e.By)
}
