package policy

import (
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/likeness"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file compares a call with a stored request, field by field.

// MaxComparedBody is the size of the largest body whose differences from another are listed.
const MaxComparedBody = 1 << 20

// Likeness sorts the call's fields by their meaning. The first use fixes sentAt.
func (c *Call) Likeness(sentAt time.Time) *likeness.Profile {
	if c.likeness == nil {
		c.likeness = likeness.Of(c.subject(&c.Route.rules), &c.Route.rules, sentAt)
	}
	return c.likeness
}

// DifferencesFrom lists what makes the call's fingerprint differ from a stored request's, with secrets hidden.
// It gives nil if either body is incomplete or too large.
func (c *Call) DifferencesFrom(stored *wire.Request) []fingerprint.Difference {
	first, err := c.Route.CallFromStored(stored, nil, "", "")
	if err != nil {
		return nil
	}
	scrubber := c.Scrubber()
	was, wasWhole := scrubbedSubject(scrubber, stored, c.Route.HidePath(first.Path))
	now, nowWhole := scrubbedSubject(scrubber, c.Redacted(), c.Route.HidePath(c.Path))
	if !wasWhole || !nowWhole {
		return nil
	}
	return fingerprint.Differences(was, now, &c.Route.rules)
}

// ChangedPlaces is DifferencesFrom without the values. It also names a secret field that has changed.
func (c *Call) ChangedPlaces(stored *wire.Request) (places []string) {
	first, err := c.Route.CallFromStored(stored, nil, "", "")
	if err != nil || stored.Body == nil || max(len(first.body.Content), len(c.body.Content)) > MaxComparedBody {
		return []string{"body"}
	}
	scrubber := c.Scrubber()
	for _, d := range fingerprint.Differences(first.subject(&c.Route.rules), c.subject(&c.Route.rules), &c.Route.rules) {
		places = append(places, scrubber.Text(d.Place))
	}
	return places
}

// scrubbedSubject takes a request without its credentials, and hides its other secrets.
func scrubbedSubject(scrubber *scrub.Scrubber, req *wire.Request, path wire.Path) (_ fingerprint.Subject, whole bool) {
	body, err := payload.Of(req.Header, req.Body, MaxComparedBody)
	if err != nil || req.Body == nil || len(body.Content) > MaxComparedBody {
		return fingerprint.Subject{}, false
	}
	if body.Kind == payload.Opaque && body.LooksLikeJSON() {
		body.Kind = payload.JSON
	}
	hidden := &wire.Request{Method: req.Method, Target: "/?" + scrubber.Query(req.Query()), Header: scrubber.Header(req.Header)}
	return fingerprint.Subject{Request: hidden, Path: path, Body: scrubber.Body(body)}, true
}
