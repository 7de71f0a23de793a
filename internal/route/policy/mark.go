package policy

import (
	"errors"
	"slices"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// errOmitted is the result of omit(), with which a mark leaves its place as the caller wrote it.
var errOmitted = errors.New("the mark is omitted")

// mark is a value that a route writes into the outgoing request.
type mark struct {
	at    location
	value template
}

func (c *compiler) mark(place, value config.Text, visible sees) mark {
	c.inMark = true
	defer func() { c.inMark = false }()
	return mark{c.location(place), c.template(value, visible)}
}

func (m mark) write(s *Scope, req *wire.Request) error {
	text, err := m.value.render(s, nil)
	if err != nil {
		return err
	}
	literal, err := m.value.json(s)
	if err != nil {
		return err
	}
	return m.at.set(req, text, literal)
}

// omitsMark reports whether the call goes upstream without one of its route's marks.
func (s *Scope) omitsMark() bool {
	return slices.ContainsFunc(s.Call.Route.marks, func(m mark) bool {
		_, err := m.value.render(s, nil)
		return errors.Is(err, errOmitted)
	})
}
