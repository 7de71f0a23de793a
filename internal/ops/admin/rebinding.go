package admin

import (
	"net"
	"net/http"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// refuseRebinding guards a handler that needs no token. A web page whose name has been pointed at
// loopback could otherwise read its answer, so such a request needs the token after all.
func (a *api) refuseRebinding(open http.Handler) http.HandlerFunc {
	withToken := a.serve(func(*http.Request) (int, any, error) { return http.StatusOK, http.HandlerFunc(open.ServeHTTP), nil })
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
