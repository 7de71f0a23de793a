package doctor

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/run"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

const (
	proxyAdvice = "Go uses no proxy for a loopback address, or in a Transport without Proxy.\n" +
		"Python and Node need no setup, unless a script replaces PYTHONPATH or NODE_OPTIONS.\n" +
		"Give any other client the proxy in $HTTPS_PROXY, or the base URL $SIDECAR_URL/<upstream>."
	trustAdvice = "Give the client the file in $SSL_CERT_FILE as its CA bundle."
)

func (r *report) checkProgram(ctx context.Context, job run.Job) error {
	r.add(note, "Running %s. Its calls are real.", terminal.Safe(job.Command[0]))
	job.Quiet = true
	result, err := run.Run(ctx, job)
	if err != nil {
		return err
	}
	if status := result.Exit.Status; status != 0 {
		r.add(warning, "The program ended with status %d, so it may not have made all its calls.", status)
	}
	if result.Report.SidecarLost {
		r.add(failure, "The sidecar stopped while the program ran.")
		return nil
	}
	r.checkCalls(result.Report)
	return nil
}

func (r *report) checkCalls(a run.CallReport) {
	all := slices.Concat(a.Calls, a.Unnamed)
	for _, route := range a.Names(run.Guarded) {
		r.add(passed, "Came through to the route %s: %s.", route, run.Summary(filterCounts(all, run.Guarded, route)))
	}
	if a.InFlight > 0 {
		r.add(passed, "Calls that came through and are still in progress: %d.", a.InFlight)
	}
	if len(a.Unnamed) > 0 {
		r.add(note, "Calls by base URL do not name their program, so some of these calls may be from another program.")
	}
	if hosts := a.Names(run.Passed); len(hosts) > 0 {
		r.add(passed, "Reads came through, and passed, to %s.", run.JoinFirst(hosts))
	}
	if hosts := a.Names(run.Tunnelled); len(hosts) > 0 {
		r.add(note, "These hosts are not upstreams, so their calls were tunnelled and not guarded: %s.\nTo guard calls to a host, add it under `upstreams`.", strings.Join(hosts, ", "))
	}
	for _, host := range a.Names(run.Unguarded) {
		r.add(warning, "Writes to %s matched no route, so a retry would repeat them.\nAdd a route for them, or set `unmatched: guard` on an upstream for that host.", host)
	}
	for _, c := range all {
		if c.Code == string(problem.NotSent) {
			r.add(warning, "The sidecar could not reach the upstream of the route %s. Its log says why; check `url`, `tls` and `proxy`.", c.Name)
		} else if c.Kind == run.Refused {
			r.add(warning, "Calls refused with %s before a route was chosen: %d to %s.", c.Code, c.Count, cmp.Or(c.Name, "the sidecar"))
		}
	}
	distrusted := a.Names(run.Distrusted)
	if len(distrusted) > 0 {
		r.add(failure, "A client broke off TLS with %s, most likely because it does not trust the local CA.\n%s", run.JoinFirst(distrusted), trustAdvice)
	}
	switch {
	case len(distrusted) > 0, len(a.Names(run.Guarded))+a.InFlight > 0:
	case len(all) == 0:
		r.add(failure, "No call came through the sidecar. If the program made some, its client ignores the proxy variables.\n%s", proxyAdvice)
	default:
		r.add(failure, "No call matched a route, so nothing was guarded. `sidecar explain` shows why a call does not match.")
	}
}

func filterCounts(counts []client.Count, kind, name string) []client.Count {
	return slices.DeleteFunc(slices.Clone(counts), func(c client.Count) bool { return c.Kind != kind || c.Name != name })
}
