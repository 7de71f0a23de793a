package policy

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// methodField is the field or query parameter from which Rails, Laravel, Spring and others take a request's method.
const methodField = "_method"

// checkOverride takes a route that fits the request's path but not its method. It refuses the request if that asks its
// server for the route's method, unless the routes that do match are sure to guard it as strictly.
func (a Addressed) checkOverride(r *Route) error {
	for _, c := range a.Candidates {
		if !c.Route.covers(&r.Guards) || c.Route.resendsMoreThan(r) {
			break
		} else if c.Route.when == nil {
			return nil
		}
	}
	takes := func(method string) bool { return r.pattern.takes(strings.TrimSpace(method)) }
	methods, err := a.overrides(int64(r.policy.Limits.RequestBody), takes)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(methods, takes) {
		return problem.New(problem.BadRequest, "Nothing was sent. The call asks for another method by a header or by %s, which would bypass route %q, `%s`. "+
			"Send the call with the method that it asks for, or add a route with the same guards for the method that it uses now.", methodField, r.Name, r.Summary.Match)
	}
	return nil
}

// overrides lists the methods that the request asks for in place of its own. A form may have millions, so it adds only the
// first for which takes is true.
func (a Addressed) overrides(limit int64, takes func(method string) bool) (methods []string, err error) {
	req := a.Request
	for _, name := range []string{"X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override"} {
		methods = append(methods, req.Header.List(name)...)
	}
	addFrom := func(form []byte) {
		for method := range payload.FormValues(form, methodField) {
			if takes(method) {
				methods = append(methods, method)
				return
			}
		}
	}
	addFrom([]byte(req.Query()))
	declared, _ := payload.Of(req.Header, nil, limit)
	if !wire.SameName(req.Method, http.MethodPost) || declared.Kind == payload.Opaque || payload.Encodings(req.Header) != nil {
		return methods, nil
	}
	if a.LoadBody != nil {
		if err := a.LoadBody(); err != nil {
			return nil, err
		}
	}
	body, _ := payload.Of(req.Header, req.Body, limit) // it is not compressed
	if body.Kind == payload.Form {
		addFrom(body.Content)
		return methods, nil
	}
	method, found, err := body.Get(methodField)
	if errors.Is(err, payload.ErrPartHeaders) {
		return nil, tooLargeToRead(err)
	} else if found { // a malformed body names no method
		methods = append(methods, method)
	}
	return methods, nil
}
