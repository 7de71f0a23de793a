package admin

import (
	"context"
	"net"
	"net/http"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// credentialKind is one kind of credential, or a set of them. Its values are stored.
type credentialKind int

const (
	byToken credentialKind = 1 << iota
	byTicket
	bySession
)

// builtInAdmin is the operator who has Options.Token.
var builtInAdmin = policy.Operator{Name: "admin", Role: policy.Admin}

// caller is the operator who sent a request.
type caller struct {
	policy.Operator
	// token is the operator's own, also if the request came with a ticket or a session.
	token policy.TokenDigest
	pass  pass
}

type callerKey struct{}

// callerOf is for an endpoint, which only an authorized request reaches.
func callerOf(r *http.Request) caller { return r.Context().Value(callerKey{}).(caller) }

// nameWith is how a history names the caller. A name that was typed proves nothing, so it never stands alone.
func (c caller) nameWith(typed string) string {
	if typed == "" || typed == c.Name {
		return c.Name
	}
	return c.Name + " for " + typed
}

var errUnauthorized = problem.New(problem.Unauthorized,
	"Send `Authorization: Bearer <token>`, with an operator's token, or the admin token: SIDECAR_ADMIN_TOKEN, or the content of admin-token in the data directory.")

// authorize refuses a request that its caller may not make, and otherwise returns it with that caller.
func (a *api) authorize(r *http.Request, target route) (*http.Request, error) {
	who, err := a.identify(r)
	switch needed := target.roleFor(r); {
	case err != nil:
		return nil, err
	case who.pass.Kind&target.kinds == 0:
		return nil, errUnauthorized
	case a.origins.Check(r) != nil:
		return nil, problem.New(problem.Unauthorized, "A web page from another site cannot make changes. Use the console at this address.")
	case who.Role < needed:
		return nil, problem.New(problem.Forbidden, "This needs the role %s, and %s has the role %s. Nothing was done.", needed, who.Name, who.Role)
	}
	return r.WithContext(context.WithValue(r.Context(), callerKey{}, who)), nil
}

func (a *api) identify(r *http.Request) (caller, error) {
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return caller{}, errUnauthorized
	}
	digest := policy.DigestOf(bearer)
	if operator, ok := a.operatorWith(digest, digest == a.adminToken); ok {
		return caller{operator, digest, pass{Kind: byToken}}, nil
	}
	return a.identifyByPass(bearer)
}

// operatorWith finds a token's owner. The config comes first, so a token that it lists gains nothing from being the admin token too.
func (a *api) operatorWith(token policy.TokenDigest, isAdminToken bool) (policy.Operator, bool) {
	access := a.Engine.Policy().Access
	if operator, ok := access.Operators[token]; ok {
		return operator, true
	}
	if _, isAgent := access.Agents[token]; isAgent || !isAdminToken {
		return policy.Operator{}, false
	}
	return builtInAdmin, true
}

// refuseRebinding guards a handler that needs no token. A request that may come from a DNS rebinding attack needs the
// token after all, or a web page could read the response.
func (a *api) refuseRebinding(open http.Handler) http.HandlerFunc {
	withToken := a.serve(to(policy.Viewer, "", func(*http.Request) (int, any, error) { return http.StatusOK, http.HandlerFunc(open.ServeHTTP), nil }))
	return func(w http.ResponseWriter, r *http.Request) {
		if mayBeRebound(r) {
			withToken(w, r)
		} else {
			open.ServeHTTP(w, r)
		}
	}
}

// mayBeRebound is true of a request that arrived on loopback under a name that anyone could own.
func mayBeRebound(r *http.Request) bool {
	local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	if local == nil || !local.IP.IsLoopback() || r.Host == "" {
		return false
	}
	host, err := wire.ParseOrigin("http", r.Host)
	return err != nil || !host.IsLocal() && net.ParseIP(host.Host()) == nil
}
