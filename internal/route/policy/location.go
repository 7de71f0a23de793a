package policy

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// location is a place in a request, written header.X-Token, query.token or body.token.
type location struct{ part, name string }

const (
	inHeader = "header"
	inQuery  = "query"
	inBody   = "body"
	// inPath is a parameter of a route's `match`. Only a credential can be there.
	inPath = "path"
)

func parseLocation(text string) location {
	part, name, _ := strings.Cut(text, ".")
	return location{part, name}
}

func (l location) String() string { return l.part + "." + l.name }

func (l location) equals(other location) bool {
	return l == other || l.part == inHeader && other.part == inHeader && wire.SameName(l.name, other.name)
}

// namesIn returns the names of the locations that are in this part of a request.
func namesIn(part string, locations []location) (names []string) {
	for _, l := range locations {
		if l.part == part {
			names = append(names, l.name)
		}
	}
	return names
}

func (c *compiler) location(t config.Text) location {
	l := parseLocation(t.Value)
	switch {
	case l.name == "" || l.part != inHeader && l.part != inQuery && l.part != inBody:
		c.fail(t.Pos, "%q should begin with header., query. or body., followed by a name", t.Value)
	case l.part == inHeader:
		c.headerName(config.Text{Value: l.name, Pos: t.Pos})
	}
	return l
}

// set writes text at the location. In a JSON body it writes literal instead, if that is not nil.
func (l location) set(req *wire.Request, text string, literal []byte) error {
	switch l.part {
	case inHeader:
		if !httpguts.ValidHeaderFieldValue(text) {
			return fmt.Errorf("the value for the header %s has a line break or another control character", l.name)
		}
		req.Header = req.Header.With(l.name, text)
	case inQuery:
		req.Target = req.Path() + "?" + payload.FormSet(req.Query(), l.name, text)
	default:
		const noLimit = 1 << 40 // the body was held to its limit when the call came in
		body, err := payload.Of(req.Header, req.Body, noLimit)
		if err != nil {
			return errors.Join(fmt.Errorf("%s cannot be set", l), err)
		}
		body, err = body.Set(l.name, text, literal)
		if err != nil {
			return err
		}
		req.Header, req.Body = req.Header.WithoutNames("Content-Encoding"), body.Content
	}
	return nil
}
