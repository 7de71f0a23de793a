package proxy

import (
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// admit checks the token and the header, before anything is looked up or dialled for the request.
func (x *exchange) admit() error {
	allowed := x.authenticate()
	x.probe = !allowed && x.isProbe()
	if !allowed && !x.probe {
		x.user = "" // an unauthenticated client must not fill the statistics
		p := problem.New(problem.Unauthorized, "This sidecar needs an agent's token, which is its SIDECAR_PROXY_TOKEN or one of `access.agents`. Send it as the proxy password or in the header Sidecar-Token.")
		if !strings.HasPrefix(x.target, "/") {
			p.Status = http.StatusProxyAuthRequired
		}
		return p
	}
	if x.server.Client.IsLoop(x.header) {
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
		slices.ContainsFunc(controlRoutes, func(r controlRoute) bool { return r.caller == anyone && x.target == controlPrefix+"/"+r.path })
}

// Any web page can make a browser send a request to a loopback address. With DNS rebinding, the page can read the
// response too. A proxy token stops both, since the page does not have it. These checks apply when there is no token.

// refuseWebPages checks a request that was sent to one of the sidecar's own addresses.
func (x *exchange) refuseWebPages() error {
	if x.needsToken() || x.isProbe() {
		return nil
	}
	if !x.hasKnownHost() {
		return problem.New(problem.Unauthorized,
			"The Host header is not a loopback address, host.docker.internal or an upstream's host. Call the sidecar at 127.0.0.1, or give it a SIDECAR_PROXY_TOKEN and send that in Sidecar-Token.")
	}
	if x.isFromRemotePage() {
		return problem.New(problem.Unauthorized,
			"This request comes from a web page that is not on loopback. To allow it, give the sidecar a SIDECAR_PROXY_TOKEN and send that in Sidecar-Token.")
	}
	return nil
}

func (x *exchange) hasKnownHost() bool {
	// A browser always sends Host. In a request to the forward proxy, the target names the host instead.
	if x.header.Get("Host") == "" || !strings.HasPrefix(x.target, "/") {
		return true
	}
	host, err := wire.ParseOrigin("http", x.header.Get("Host"))
	if err != nil {
		return false
	}
	return host.IsLocal() || slices.ContainsFunc(x.policy.Upstreams(), func(u *policy.Upstream) bool { return u.Origin.Host() == host.Host() })
}

// isFromRemotePage does not look at Sec-Fetch-Mode, which Node's fetch sends too.
func (x *exchange) isFromRemotePage() bool {
	origins := x.header.Values("Origin")
	if len(origins) > 0 {
		return slices.ContainsFunc(origins, func(origin string) bool { return !isLoopbackURL(origin) })
	}
	switch x.header.Get("Sec-Fetch-Site") {
	case "", "none": // no browser, or an address that the user typed
		return false
	case "same-origin", "same-site": // the page is where Host is
		return !isLoopbackURL("http://" + x.header.Get("Host"))
	default:
		return true
	}
}

// isLoopbackURL is false of `null`, the origin of a sandboxed frame or a local file.
func isLoopbackURL(url string) bool {
	scheme, authority, _ := strings.Cut(url, "://")
	origin, err := wire.ParseOrigin(scheme, authority)
	return err == nil && origin.IsLoopback()
}

// hostHeaderMatches reports whether Host has the upstream's port as well as its name. Only a redirection by the
// network can bring such a request to the sidecar.
func (x *exchange) hostHeaderMatches(u *policy.Upstream) bool {
	host, err := wire.ParseOrigin(u.Origin.Scheme(), x.header.Get("Host"))
	return err == nil && host == u.Origin
}
