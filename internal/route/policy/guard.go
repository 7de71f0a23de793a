package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Guards are a route's checks before a send.
type Guards struct {
	// Limit, Approval and Defer are nil if the route does not set them.
	Limit    *int
	Approval *Approval
	Defer    *Defer
	Read     bool

	require  *expr
	lock     template
	lockText string
}

// Approval is a route's `approval`.
type Approval struct {
	Timeout time.Duration
	// ApproveOnTimeout is true if a timeout approves the call.
	ApproveOnTimeout bool
	when             *expr
}

// Defer is a route's `defer`.
type Defer struct {
	// Attempts is zero if the route does not limit them.
	Attempts int
	status   int
	body     jsonTemplate
}

func (c *compiler) guards(r *config.Route) Guards {
	g := Guards{Limit: r.Limit, Read: r.Read, lockText: r.Lock.Value, require: c.condition(r.Require, callVariables()), lock: c.template(r.Lock, callVariables())}
	if a := r.Approval; a != nil {
		g.Approval = &Approval{Timeout: a.Timeout.Std(), ApproveOnTimeout: a.OnTimeout.Value == "approve", when: c.condition(a.When, callVariables())}
	}
	if d := r.Defer; d != nil {
		g.Defer = &Defer{Attempts: *cmp.Or(d.Attempts, new(int)), status: d.Status}
		if d.Body != nil {
			g.Defer.body = c.jsonTemplate(d.Body, callVariables().with("effect"))
		}
	}
	return g
}

// IsPlainRead reports whether a route only records reads, with no `when` or `require` that could need the body.
func (r *Route) IsPlainRead() bool { return r.Read && r.when == nil && r.require == nil }

// covers reports whether g is at least as strict as other, so that a call under g bypasses none of other's guards.
func (g *Guards) covers(other *Guards) bool {
	if g.Approval != nil && g.Approval.when == nil { // a person sees every call
		return true
	}
	same := func(a, b *expr) bool { return a != nil && b != nil && a.text == b.text }
	return (other.require == nil || same(g.require, other.require)) &&
		(other.Approval == nil || g.Approval != nil && same(g.Approval.when, other.Approval.when)) &&
		(other.Limit == nil || g.Limit != nil) && (other.lock == nil || g.lock != nil) && (other.Defer == nil || g.Defer != nil) && (other.Read || !g.Read)
}

// evalGuard evaluates a condition with rejectAmbiguous. A nil condition is true.
func (c *Call) evalGuard(guard *expr) (holds bool, err error) {
	if guard == nil {
		return true, nil
	}
	err = c.rejectAmbiguous(guard.text, func(s *Bindings) (err error) {
		holds, err = guard.evalBool(s)
		return err
	})
	return holds, err
}

// rejectAmbiguous fails an evaluation that reads an ambiguous value, since the upstream might use the other one.
func (c *Call) rejectAmbiguous(text string, evaluate func(*Bindings) error) error {
	if c.ambiguity == nil {
		c.ambiguity = new(string)
	}
	*c.ambiguity = ""
	err := evaluate(c.Bindings())
	if c.parsed != nil && strings.Contains(text, "body") && hasCaseCollision(c.parsed.Value(), text) {
		*c.ambiguity = "a key that the body has twice, differing only in case"
	}
	if *c.ambiguity != "" {
		return fmt.Errorf("`%s` reads %s", text, *c.ambiguity)
	}
	return err
}

// CheckRequire is nil if the call meets its route's `require`.
func (c *Call) CheckRequire() error {
	guard := c.Route.require
	if holds, err := c.evalGuard(guard); err != nil {
		return problem.New(problem.RequirementFailed, "Nothing was sent, because the `require` of route %q cannot be checked: %v.", c.Route.Name, err)
	} else if !holds {
		return problem.New(problem.RequirementFailed, "Nothing was sent, because route %q requires `%s`. Change the call.", c.Route.Name, guard.text)
	}
	return nil
}

// ApprovalNeed says why a person must approve a call.
type ApprovalNeed struct {
	// Reason is empty if the call needs no approval.
	Reason string
	// Unevaluable is true if `when` could not be evaluated.
	Unevaluable bool
}

// NeedsApproval evaluates the route's `approval`.
func (c *Call) NeedsApproval() ApprovalNeed {
	a := c.Route.Approval
	if a == nil {
		return ApprovalNeed{}
	} else if a.when == nil {
		return ApprovalNeed{Reason: "its route always needs approval"}
	}
	if holds, err := c.evalGuard(a.when); err != nil {
		return ApprovalNeed{Reason: "it needs approval, because approval.when cannot be checked: " + err.Error(), Unevaluable: true}
	} else if holds {
		return ApprovalNeed{Reason: "it needs approval, because `" + a.when.text + "` is true"}
	}
	return ApprovalNeed{}
}

// Lock is the value of the route's `lock`, or "" if it has none.
func (c *Call) Lock() (string, error) {
	if c.Route.lock == nil {
		return "", nil
	}
	var value string
	err := c.rejectAmbiguous(c.Route.lockText, func(s *Bindings) (err error) {
		value, err = c.Route.lock.render(s, nil)
		return err
	})
	if err == nil && value == "" {
		err = fmt.Errorf("`%s` is empty", c.Route.lockText)
	}
	if err != nil {
		return "", problem.New(problem.RequirementFailed, "Nothing was sent, because the `lock` of route %q has no value: %v.", c.Route.Name, err)
	}
	return value, nil
}

// Deferred is the answer that the caller of a deferred effect gets.
func (s *Bindings) Deferred() (*wire.Response, error) {
	answer := &wire.Response{
		Status: 202, Header: wire.Header{{Name: "Content-Type", Value: "application/json"}},
		Body: fmt.Appendf(nil, `{"deferred":true,"effect":%s}`, payload.Quote(s.Effect.ID)),
	}
	d := s.Call.Route.Defer
	if d == nil { // the route has lost its `defer` since
		return answer, nil
	}
	var err error
	answer.Status = d.status
	if wire.HasNoBody("", d.status) {
		answer.Header, answer.Body = nil, []byte{}
	} else if d.body != nil {
		answer.Body, err = d.body.render(s)
	}
	if err != nil {
		return nil, problem.New(problem.RequirementFailed, "The call was not deferred, because the `defer.body` of route %q cannot be built: %v.", s.Call.Route.Name, err)
	}
	return answer, nil
}

// hasCaseCollision reports whether an object in a JSON value has two keys that differ only in case, one of which the
// expression names. Servers in Go and .NET, among others, treat such keys as one.
func hasCaseCollision(value any, expression string) bool {
	words := strings.FieldsFunc(expression, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_' && r != '-' })
	var within func(any) bool
	within = func(value any) bool {
		switch v := value.(type) {
		case []any:
			return slices.ContainsFunc(v, within)
		case map[string]any:
			for key, member := range v {
				collides := func(word string) bool {
					_, both := v[word]
					return both && word != key && strings.EqualFold(word, key)
				}
				if slices.ContainsFunc(words, collides) || within(member) {
					return true
				}
			}
		}
		return false
	}
	return within(value)
}
