package doctor

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/cli/autostart"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/run"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

const (
	lookupLimit = 5 * time.Second

	proxyAdvice = "aiohttp needs ClientSession(trust_env=True). Node needs version 24. Go uses no proxy for a loopback address,\n" +
		"nor in a Transport without Proxy. Give any other client the proxy in $HTTPS_PROXY, or the base URL $SIDECAR_URL/<upstream>."
	trustAdvice = "Give the client the file in $SSL_CERT_FILE as its CA bundle. For stripe-python:\n" +
		`stripe.ca_bundle_path = os.environ["SSL_CERT_FILE"]`
)

func (r *report) checkProgram(ctx context.Context, job run.Job) error {
	r.add(remark, "Running %s. Its calls are real.", terminal.Safe(job.Command[0]))
	around, stop := &bypasses{report: r, told: map[string]bool{}}, func() {}
	job.Quiet, job.Started = true, func(pid int, s *autostart.Sidecar) {
		stop = watchConnections(pid, func(peer netip.AddrPort) { around.check(ctx, peer, s.Upstreams) })
	}
	result, err := run.Run(ctx, job)
	stop()
	if err != nil {
		return err
	}
	if status := result.Exit.Status; status != 0 {
		r.add(warning, "The program ended with status %d, so it may not have made all its calls.", status)
	}
	if result.Account.Lost {
		r.add(failure, "The sidecar stopped while the program ran.")
		return nil
	}
	if len(around.remote) > 0 { // a name can have many addresses, so one of these may be an upstream's
		r.add(warning, "The program connected to %s around the sidecar.\n%s", run.Some(around.remote), proxyAdvice)
	}
	r.checkAccount(result.Account, len(around.told) > 0)
	return nil
}

// bypasses are the program's own connections to others than the sidecar.
type bypasses struct {
	*report

	told   map[string]bool // by upstream
	remote []string        // web servers that are not known to be upstreams
}

// check speaks at once, so that a person can stop the program.
func (b *bypasses) check(ctx context.Context, peer netip.AddrPort, upstreams []client.Upstream) {
	for _, u := range upstreams {
		if !isAt(ctx, u, peer) {
			continue
		}
		if !b.told[u.Name] {
			b.told[u.Name] = true
			b.add(failure, "The program connected to %s, the address of the upstream %s, around the sidecar.\n%s", peer, u.Name, proxyAdvice)
		}
		return
	}
	if !peer.Addr().IsLoopback() && (peer.Port() == 80 || peer.Port() == 443) && !slices.Contains(b.remote, peer.String()) {
		b.remote = append(b.remote, peer.String())
	}
}

func isAt(ctx context.Context, u client.Upstream, peer netip.AddrPort) bool {
	if int(peer.Port()) != u.Port {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, lookupLimit)
	defer cancel()
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", strings.Trim(u.Host, "[]")) // if it fails, so would the program's
	return slices.ContainsFunc(addresses, func(a netip.Addr) bool { return a.Unmap() == peer.Addr() })
}

func (r *report) checkAccount(a run.Account, explained bool) {
	all := slices.Concat(a.Calls, a.Unnamed)
	for _, route := range a.Names(run.Guarded) {
		r.add(good, "Came through to the route %s: %s.", route, run.Summary(only(all, run.Guarded, route)))
	}
	if a.InFlight > 0 {
		r.add(good, "Came through, and still under way: %d.", a.InFlight)
	}
	if len(a.Unnamed) > 0 {
		r.add(remark, "Calls by base URL do not name their program, so some of these may be another's.")
	}
	if hosts := a.Names(run.Passed); len(hosts) > 0 {
		r.add(good, "Reads came through, and passed, to %s.", run.Some(hosts))
	}
	if hosts := a.Names(run.Tunnelled); len(hosts) > 0 {
		r.add(remark, "Tunnelled unseen, as no upstream is there: %s.\nTo guard calls to one, add it under `upstreams`.", strings.Join(hosts, ", "))
	}
	for _, host := range a.Names(run.Unguarded) {
		r.add(warning, "Writes to %s matched no route, so a retry would repeat them.\nAdd a route for them, or set `unmatched: guard` on an upstream for that host.", host)
	}
	for _, c := range all {
		if c.Code == string(problem.NotSent) {
			r.add(warning, "The sidecar could not reach the upstream of the route %s. Its log says why; check `url`, `tls` and `proxy`.", c.Name)
		} else if c.Kind == run.Refused {
			r.add(warning, "Refused with %s before any route: %d to %s.", c.Code, c.Count, cmp.Or(c.Name, "the sidecar"))
		}
	}
	distrusted := a.Names(run.Distrusted)
	if len(distrusted) > 0 {
		r.add(failure, "A client broke off TLS with %s, most likely because it does not trust the local CA.\n%s", run.Some(distrusted), trustAdvice)
	}
	switch {
	case explained, len(distrusted) > 0, len(a.Names(run.Guarded))+a.InFlight > 0:
	case len(all) == 0:
		r.add(failure, "No call came through the sidecar. If the program made some, its client ignores the proxy variables.\n%s", proxyAdvice)
	default:
		r.add(failure, "No call matched a route, so nothing was guarded. `sidecar explain` shows why a call does not.")
	}
}

func only(counts []client.Count, kind, name string) []client.Count {
	return slices.DeleteFunc(slices.Clone(counts), func(c client.Count) bool { return c.Kind != kind || c.Name != name })
}
