package policy

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// requestTemplate makes a request of the sidecar's own: a lookup, an undo or a read.
type requestTemplate struct {
	method string
	// operation is called at the endpoint of the effect itself, in place of the segments and the query.
	operation string
	segments  []template
	query     template
	headers   []namedTemplate
	form      []namedTemplate
	body      jsonTemplate
	// bodyIsText is true if the body is one string, which is JSON only if the content type says so.
	bodyIsText bool
}

type namedTemplate struct {
	name  string
	value template
}

// splitLine reads "METHOD /path".
func (c *compiler) splitLine(t config.Text) (method, target string, ok bool) {
	method, target, _ = strings.Cut(strings.TrimSpace(strings.Replace(t.Value, "\t", " ", 1)), " ")
	method, target = strings.ToUpper(method), strings.TrimSpace(target)
	if !httpguts.ValidHeaderFieldName(method) || !strings.HasPrefix(target, "/") {
		c.fail(t.Pos, "%q should be a method and a path below the upstream's url, such as POST /orders", t.Value)
		return "", "", false
	}
	known := []string{
		"*", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY", "PURGE", "MERGE", "LINK", "UNLINK",
		"PROPFIND", "PROPPATCH", "MKCOL", "MKCALENDAR", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "SEARCH",
	}
	if !wire.NameIn(method, known) { // a misspelt method would leave its calls unguarded
		c.fail(t.Pos, "%s is not an HTTP method", method)
		return "", "", false
	}
	return method, target, true
}

// request gives nil for a setting that was left out.
func (c *compiler) request(r config.Request, visible variables) *requestTemplate {
	if r.HasOperation() {
		return c.operationRequest(r, visible)
	} else if r.Request.IsZero() {
		return nil
	}
	method, target, ok := c.splitLine(withLeadingSlash(r.Request))
	if !ok {
		return nil
	}
	if method == "*" {
		c.fail(r.Request.Pos, "a request needs one method, not *")
	}
	if rest, repeats := strings.CutPrefix(target, repeatPrefix); repeats {
		target = "/" + rest
	}
	t := &requestTemplate{method: method, headers: c.headers(r.Headers, visible), form: c.named(r.Form, visible)}
	t.splitTarget(c.template(config.Text{Value: target, Pos: r.Request.Pos}, visible))
	if r.Body != nil {
		t.body, t.bodyIsText = c.jsonTemplate(r.Body, visible), r.Body.Kind == config.String
		if r.Form != nil {
			c.fail(r.Body.Pos, "a request has a body or a form, not both")
		}
	}
	return t
}

// splitTarget splits only at slashes and the question mark in literal text, so no value changes the URL's structure.
func (t *requestTemplate) splitTarget(pieces template) {
	t.segments = []template{nil}
	for _, p := range pieces {
		p.literal = escapeUnsafe(p.literal)
		if t.query != nil {
			t.query = append(t.query, p)
			continue
		}
		path, query, hasQuery := strings.Cut(p.literal, "?")
		for i, text := range strings.Split(path, "/") {
			if i > 0 {
				t.segments = append(t.segments, nil)
			}
			last := &t.segments[len(t.segments)-1]
			*last = append(*last, piece{literal: text, expr: p.expr})
		}
		if hasQuery {
			t.query = template{{literal: query}}
		}
	}
}

// escapeUnsafe encodes what may not stand in a request line, and leaves the rest as the user wrote it.
func escapeUnsafe(literal string) string {
	var out strings.Builder
	for i := range len(literal) {
		if c := literal[i]; c <= ' ' || c >= 0x7f || c == '#' || c == '"' {
			out.WriteString(wire.Escape(literal[i : i+1]))
		} else {
			out.WriteByte(c)
		}
	}
	return out.String()
}

func (c *compiler) named(fields config.Named[config.Text], visible variables) []namedTemplate {
	var out []namedTemplate
	for _, f := range fields {
		out = append(out, namedTemplate{f.Name.Value, c.template(f.Value, visible)})
	}
	return out
}

func (c *compiler) headers(fields config.Named[config.Text], visible variables) []namedTemplate {
	for _, f := range fields {
		c.headerName(f.Name)
	}
	return c.named(fields, visible)
}

func (c *compiler) headerName(t config.Text) string {
	switch {
	case !httpguts.ValidHeaderFieldName(t.Value):
		c.fail(t.Pos, "%q is not a header's name", t.Value)
	case wire.IsNeverForwarded(t.Value) || wire.NameIn(t.Value, []string{"Host", "Content-Length"}):
		c.fail(t.Pos, "the sidecar manages the header %s itself, so it cannot be used here", t.Value)
	}
	return t.Value
}

func (t *requestTemplate) target(s *Bindings) (string, error) {
	if t.operation != "" {
		return wire.OperationTarget(wire.EndpointOf(s.Call.Request), t.operation, s.Call.Request.Query()), nil
	}
	segments := make([]string, len(t.segments))
	for i, segment := range t.segments {
		text, err := segment.withCallPath(s.Call, i == len(t.segments)-1).render(s, wire.Escape)
		if err != nil {
			return "", err
		}
		computed := slices.IndexFunc(segment, func(p piece) bool { return p.expr != nil })
		if computed >= 0 && (text == "" || text == "." || text == "..") {
			return "", fmt.Errorf("`%s` gives the path segment %q, which would address something else", segment[computed].expr.text, text)
		}
		segments[i] = text
	}
	target := s.Call.Route.Upstream.BasePath + strings.Join(segments, "/")
	if t.query == nil {
		return target, nil
	}
	query, err := t.query.render(s, wire.Escape)
	return target + "?" + query, err
}

// render builds the request with the call's credentials, targets and context. The template's headers override those,
// and the upstream's headers override all. A nil template gives a nil request.
func (t *requestTemplate) render(s *Bindings) (*wire.Request, error) {
	if t == nil {
		return nil, nil
	}
	up := s.Call.Route.Upstream
	target, err := t.target(s)
	if err != nil {
		return nil, err
	}
	req := &wire.Request{Method: t.method, Target: target, Header: wire.Header{
		{Name: "Host", Value: up.Host},
		{Name: "User-Agent", Value: "idempotency-sidecar"}, // some APIs refuse a request with none
	}}
	if err := t.renderBody(s, req); err != nil {
		return nil, err
	}
	if up.Translation != nil {
		if err := t.translateRequest(s, req); err != nil {
			return nil, err
		}
	}
	if err := s.Call.carryTo(req); err != nil {
		return nil, err
	}
	if err := setAll(req, inHeader, t.headers, s); err != nil {
		return nil, err
	}
	return req, s.authenticate(req)
}

// authenticate gives one of the sidecar's own requests the upstream's `headers`, and asks for its `oauth2` token.
func (s *Bindings) authenticate(req *wire.Request) error {
	up := s.Call.Route.Upstream
	if up.Link != nil && up.Link.OAuth2 != nil {
		req.Header = req.Header.With(wire.HeaderNeedsToken, "true")
	}
	return setAll(req, inHeader, up.headers, s)
}

func (t *requestTemplate) renderBody(s *Bindings, req *wire.Request) (err error) {
	if s.Call.Route.Upstream.IsFunction() {
		req.Body, err = s.functionMessage(t.operation)
		return err
	}
	if t.body != nil {
		req.Header = req.Header.With("Content-Type", "application/json")
		contentType, err := t.contentType(s)
		switch {
		case err != nil:
		case t.bodyIsText && !strings.Contains(strings.ToLower(contentType), "json"):
			req.Body, err = t.body[0].value.renderText(s, contentType)
		default:
			req.Body, err = t.body.render(s)
		}
		return err
	}
	for _, f := range t.form {
		value, err := f.value.render(s, nil)
		if err != nil {
			return err
		}
		req.Header = req.Header.With("Content-Type", "application/x-www-form-urlencoded")
		req.Body = []byte(payload.FormSet(string(req.Body), f.name, value))
	}
	return nil
}

// contentType returns the Content-Type that a request with a `body` will have.
func (t *requestTemplate) contentType(s *Bindings) (string, error) {
	up := s.Call.Route.Upstream
	for _, h := range slices.Concat(up.headers, t.headers) {
		if wire.SameName(h.name, "Content-Type") {
			return h.value.render(s, nil)
		}
	}
	if carried, sent := s.Call.Request.Header.Lookup("Content-Type"); sent && wire.NameIn("Content-Type", up.carry) {
		return carried, nil
	}
	return "application/json", nil
}

// setAll renders each value, and sets it in this part of the request.
func setAll(req *wire.Request, part string, values []namedTemplate, s *Bindings) error {
	for _, v := range values {
		value, err := v.value.render(s, nil)
		if err == nil {
			err = location{part, v.name}.set(req, value, nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
