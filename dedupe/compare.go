package dedupe

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file compares a call with the first call of an effect that has its key.

// comparison is how the two calls differ. They have the same tenant and the same targets.
type comparison struct {
	sameFingerprint bool
	// destination is set if the first call went to another URL or another stdio server, or was read in another protocol.
	destination *fingerprint.Difference
	// context lists the context headers that differ.
	context []fingerprint.Difference
}

// equal reports whether the calls are the same request in all that matters to the upstream.
func (m comparison) equal() bool {
	return m.sameFingerprint && m.destination == nil && m.context == nil
}

// compare refuses a call with other credentials, which must learn nothing of the first call.
func (c *call) compare(r ledger.Reader, e *ledger.Effect) (m comparison, err error) {
	if err := c.sameTenant(r, e); err != nil {
		return m, err
	}
	if _, err := c.reassess(r, e); err != nil {
		return m, err
	}
	m.sameFingerprint = c.hasFingerprintOf(e)
	if e.RouteVersion != c.Route.Version.ID && !c.engine.Observing { // an observer stores no routes
		routeAtClaim, err := c.engine.routeOfVersion(r, e.RouteVersion)
		if err != nil {
			return m, err
		}
		if was, now := routeAtClaim.Upstream, c.Route.Upstream; was.Protocol() != now.Protocol() {
			m.destination = new(protocolDifference(was.Protocol(), now.Protocol()))
		} else if was.URL() != now.URL() {
			m.destination = new(fingerprint.NewDifference("url", strconv.Quote(was.ShownURL()), strconv.Quote(now.ShownURL())))
		}
	}
	if e.Context == c.context || !e.Has(ledger.RequestBlob) {
		return m, nil
	}
	first, err := r.RequestHead(e)
	if err != nil {
		return m, err
	}
	if server := first.Header.Get(wire.HeaderServer); server != "" && server != c.Server() && m.destination == nil {
		m.destination = new(fingerprint.NewDifference("server", strconv.Quote(server), strconv.Quote(c.Server())))
	}
	m.context = c.ContextDifferences(first)
	return m, nil
}

// isEqual is compare for a caller that needs no reason. Another tenant's request is simply not equal.
func (c *call) isEqual(r ledger.Reader, e *ledger.Effect) (bool, error) {
	m, err := c.compare(r, e)
	if choseNotToWrite(err) {
		return false, nil
	}
	return m.equal(), err
}

func (c *call) sameTenant(r ledger.Reader, e *ledger.Effect) error {
	up := c.Route.Upstream
	if up.Tenancy != policy.Strict {
		return nil
	}
	today, err := c.reassess(r, e)
	same := today != nil && today.sameCredentials
	if today == nil && err == nil {
		same, err = c.sameCredentials(r, e)
	}
	if err != nil || same {
		return err
	}
	if _, found := c.Headers().Credentials.Lookup("cookie"); found {
		return problem.New(problem.CredentialsChanged,
			"This key was first used with other credentials, and cookies count as credentials. If it is a retry, send the first call's cookies. "+
				"If each session is another customer, set `tenant: credentials` on upstream %q, and keep a call's cookies the same in its retries.", up.Name).AboutOtherTenant(e.ID)
	}
	return problem.New(problem.CredentialsChanged,
		"This key was first used with other credentials. Set `tenant` on upstream %q: `single` if it is one account whose token changes, "+
			"or `credentials` if each credential is another customer.", up.Name).AboutOtherTenant(e.ID)
}

func (c *call) sameCredentials(r ledger.Reader, e *ledger.Effect) (bool, error) {
	if e.IsFormat2() {
		return c.sameFormat2Credentials(r, e)
	}
	return e.Principal == c.principal || c.principal != "" && e.NewSession.Principal == c.principal, nil
}

// hasKeyOf reports whether the call has the caller's key under which the effect was made.
func (c *call) hasKeyOf(e *ledger.Effect) bool {
	if today := c.reassessed[firstCallIDOf(e)]; today != nil && today.sameKey {
		return c.keyKind == lifecycle.CallerKey
	}
	return c.keyKind == lifecycle.CallerKey && e.KeyKind == lifecycle.CallerKey && (e.IsFormat2() || e.Identity == c.key || e.NewSession.Identity == c.key)
}

// mayReplay refuses a call that has the effect's key, and is not certainly its retry.
func (c *call) mayReplay(e *ledger.Effect, m comparison) error {
	switch {
	case m.destination != nil:
		return c.otherDestinationProblem(e, m)
	case c.Route.ReplayOnChange:
		return nil
	case !failpoint.On("replay-to-a-different-request") && !failpoint.On("replay-a-similar-call") && !m.sameFingerprint:
		advice := "For a retry, send the first request unchanged. For new work, use a new key"
		if e.State.IsInDoubt() {
			advice = "The first request may have taken effect, so send it again unchanged to find out"
		}
		return problem.New(problem.KeyReused,
			"This key was first used for a different request. %s. To have a changed request get the first result, set `on_change: replay` on route %q.", advice, c.Route.Name).About(e.ID)
	case m.context != nil && !c.hasKeyOf(e) && !c.repeatable():
		return possibleDuplicate(e, "it differs only in "+namesOf(m.context), m.context, "Nothing was sent. An earlier call, which is %s, was the same except for %s. %s", e.State, namesOf(m.context), c.contextAdvice(m.context))
	}
	return nil
}

func (c *call) otherDestinationProblem(e *ledger.Effect, m comparison) error {
	if m.destination.Place == protocolPlace {
		return otherProtocolProblem(e, *m.destination)
	}
	differences := append([]fingerprint.Difference{*m.destination}, m.context...)
	if m.destination.Place == "server" {
		return possibleDuplicate(e, "the same call went to another server", differences, "Nothing was sent. An earlier call with this key went to a server with another command or folder. "+
			"If this is a retry, send it to that server. If the servers have separate data, give each its own upstream.")
	}
	return possibleDuplicate(e, "the same call went to another url", differences, "Nothing was sent. An earlier call with this key went to another url of upstream %q. "+
		"If that is the same service, the call was already made there: put the earlier url back, or reach the new address with `dial`. "+
		"If it is another service, give route %q a new `id`, or use another ledger.", c.Route.Upstream.Name, c.Route.Name)
}

// contextAdvice names the two settings that say what a header means.
func (c *call) contextAdvice(differences []fingerprint.Difference) string {
	place := differences[0].Place
	return fmt.Sprintf("If that header does not change what the call does, add `%s` to `fingerprint.ignore` on route %q. "+
		"If another value means another call, add `%s` to `fingerprint.headers`.", place, c.Route.Name, strings.TrimPrefix(place, "header."))
}

func namesOf(differences []fingerprint.Difference) string {
	var names []string
	for _, d := range differences[:min(len(differences), maxDifferences)] {
		names = append(names, strings.TrimPrefix(d.Place, "header."))
	}
	if len(names) == 1 {
		return "the header " + names[0]
	}
	return "the headers " + strings.Join(names, ", ")
}
