package doctor

import (
	"cmp"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/autostart"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/run"
)

// checkShell compares the shell's variables with those that `sidecar run` would set.
func (r *report) checkShell(s *autostart.Sidecar, env *run.Environment) {
	names := []string{"https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"}
	if !slices.ContainsFunc(names, func(name string) bool { return pointsAt(os.Getenv(name), s.Address) }) {
		r.add(note, "This shell's variables do not point at the sidecar. `sidecar run -- PROGRAM` sets them for a program,\n"+
			"and `sidecar doctor -- PROGRAM` shows whether its calls then come through.")
		for _, note := range env.Notes {
			r.add(warning, "Under `sidecar run`: %s", note)
		}
		return
	}
	before := r.failures
	for _, scheme := range []string{"https", "http"} {
		if slices.ContainsFunc(s.Upstreams, func(u client.Upstream) bool { return u.Scheme == scheme }) {
			r.checkProxyVariable(scheme, s.Address)
		}
	}
	_, bypasses := run.SplitNoProxy(s.Upstreams)
	for _, b := range bypasses {
		r.add(failure, "%s in %s lets calls to the upstream %s go around the sidecar. Remove that entry.", b.Entry, b.Variable, b.Upstream)
	}
	if slices.ContainsFunc(s.Upstreams, func(u client.Upstream) bool { return u.Scheme == "https" }) {
		r.checkTrustVariables(s.Certificate, env.Bundle)
	}
	if os.Getenv("NODE_USE_ENV_PROXY") != "1" {
		r.add(warning, "NODE_USE_ENV_PROXY is not 1, so Node's calls go around the sidecar. Set it to 1.")
	}
	if r.failures == before {
		r.add(passed, "This shell's variables point at the sidecar.")
	}
}

// checkProxyVariable does not quote a value, which can hold a password.
func (r *report) checkProxyVariable(scheme, address string) {
	lower := scheme + "_proxy"
	upper := strings.ToUpper(lower)
	if cmp.Or(os.Getenv(lower), os.Getenv(upper)) == "" {
		r.add(failure, "%s is not set, so %s calls go around the sidecar. Set it to http://%s.", lower, scheme, address)
	} else if os.Getenv(lower) == "" && scheme == "http" {
		r.add(warning, "http_proxy is not set, and curl does not read HTTP_PROXY. Set both.")
	}
	for _, name := range []string{lower, upper} {
		if value := os.Getenv(name); value != "" && !pointsAt(value, address) {
			r.add(failure, "%s names another proxy, so some clients go around the sidecar. Set it to http://%s.", name, address)
		}
	}
}

func (r *report) checkTrustVariables(certificate []byte, bundle string) {
	names := []string{"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"}
	lacking := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return trusts(os.Getenv(name), certificate) })
	if len(lacking) == 0 {
		return
	}
	severity := warning
	if len(lacking) == len(names) {
		severity = failure
	}
	r.add(severity, "The local CA is not in %s, so clients that read those variables will not trust the sidecar.\nSet each to %s", strings.Join(lacking, ", "), bundle)
}

func pointsAt(proxy, address string) bool {
	if !strings.Contains(proxy, "://") {
		proxy = "http://" + proxy
	}
	u, err := url.Parse(proxy)
	host, port, _ := net.SplitHostPort(address)
	return err == nil && u.Scheme == "http" && u.Port() == port && (u.Hostname() == host || u.Hostname() == "localhost" && run.IsLoopback(host))
}
