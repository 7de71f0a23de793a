package proxy

import (
	"crypto/subtle"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// authenticate reads the proxy user name, and reports whether the caller may use the sidecar.
func (x *exchange) authenticate() (allowed bool) {
	token := x.server.Token
	x.user, allowed = x.conn.user, token == "" || x.conn.tunnel || isToken(x.header.Get(wire.HeaderToken), token)
	scheme, encoded, _ := strings.Cut(x.header.Get("Proxy-Authorization"), " ")
	if !strings.EqualFold(scheme, "Basic") {
		return allowed
	}
	decoded, _ := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	pair := string(decoded)
	// Both a run's id and a token may have a colon.
	if i := len(pair) - len(token) - 1; token != "" && i >= 0 && isToken(pair[i:], ":"+token) {
		pair, allowed = pair[:i], true
	} else if i := strings.LastIndexByte(pair, ':'); i >= 0 {
		pair = pair[:i]
	}
	x.user = wire.Unescape(pair) // clients disagree on how to send a colon, or anything but ASCII
	return allowed
}

func isToken(given, token string) bool {
	return subtle.ConstantTimeCompare([]byte(given), []byte(token)) == 1
}

// admit checks the token and the header, before anything is looked up or dialled for the request.
func (x *exchange) admit() error {
	allowed := x.authenticate()
	x.probe = !allowed && x.isProbe()
	if !allowed && !x.probe {
		x.user = "" // an unauthenticated client must not fill the statistics
		p := problem.New(problem.Unauthorized, "This sidecar needs the value of its SIDECAR_PROXY_TOKEN, as the proxy password or in the header Sidecar-Token.")
		if !strings.HasPrefix(x.target, "/") {
			p.Status = http.StatusProxyAuthRequired
		}
		return p
	}
	if x.server.Client.HasSent(x.header) {
		return problem.New(problem.BadRequest, "This request has come back to the sidecar that sent it. Check the upstream's url and dial, `proxy`, and any redirection of the sidecar's own connections.")
	}
	for _, f := range x.header {
		if !httpguts.ValidHeaderFieldName(f.Name) { // fasthttp accepts a space in a name, and servers disagree on its meaning
			return problem.New(problem.BadRequest, "A header's name has a space or another character that HTTP does not allow there. Nothing was sent.")
		}
	}
	return nil
}

// isProbe is true for an orchestrator's health check, which has no token. It can reach no other endpoint.
func (x *exchange) isProbe() bool {
	return x.conn.entrance == entrance{} && wire.IsRead(x.method) &&
		slices.Contains([]string{controlPrefix + "/healthz", controlPrefix + "/readyz"}, x.target)
}
