package admin

import (
	"net/http"
	"slices"
	"strconv"

	"github.com/idempotency-sidecar/sidecar/internal/ops/console"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// routes lists all that the admin address serves. openapi.yaml states each role again, as x-role.
func (a *api) routes() []route {
	return []route{
		toAnyone("GET /{$}", console.Page),
		toAnyone("GET /console/{file...}", console.File),
		toAnyone("GET /metrics", a.refuseRebinding(a.Metrics)),
		toAnyone("GET /v1/openapi.yaml", serveOpenAPI),

		to(policy.Viewer, "GET /v1/effects", a.listEffects, "state", "run", "route", "q", "match", "cursor", "limit"),
		to(policy.Viewer, "GET /v1/effects/{id}", a.showEffect),
		to(policy.Approver, "POST /v1/effects/{id}/approve", a.decideApproval(true)),
		to(policy.Approver, "POST /v1/effects/{id}/deny", a.decideApproval(false)),
		to(policy.Admin, "POST /v1/effects/{id}/resolve", a.resolve),
		to(policy.Admin, "POST /v1/effects/{id}/repeat", a.allowRepeat),

		to(policy.Viewer, "GET /v1/runs", a.listRuns, "state", "glance", "cursor", "limit"),
		to(policy.Viewer, "GET /v1/runs/{run}", a.showRun),
		to(policy.Viewer, "GET /v1/runs/{run}/tape", a.exportTape),
		to(policy.Admin, "POST /v1/runs/{run}/commit", a.commit, "wait", "partial", "dry_run"),
		to(policy.Admin, "POST /v1/runs/{run}/abort", a.abort, "wait", "dry_run"),
		to(policy.Admin, "POST /v1/runs/{run}/rollback", a.rollback, "wait"),
		to(policy.Admin, "POST /v1/runs/{run}/retry", a.retry, "wait"),
		to(policy.Admin, "POST /v1/runs/{run}/restart", a.restart, "wait"),
		to(policy.Admin, "POST /v1/runs/retry", a.retryAll, "wait", "dry_run"),
		to(policy.Admin, "POST /v1/runs/abort", a.abortAll, "wait", "dry_run"),

		to(policy.Viewer, "GET /v1/pauses", a.listPauses),
		to(policy.Admin, "POST /v1/pause", a.pause),
		to(policy.Admin, "POST /v1/resume", a.resume),

		to(policy.Viewer, "POST /v1/explain", a.explain),
		to(policy.Viewer, "GET /v1/attention", a.attention),
		to(policy.Viewer, "GET /v1/search", a.search, "q"),
		to(policy.Viewer, "GET /v1/queues", a.listQueues),
		to(policy.Viewer, "GET /v1/routes", a.listRoutes),
		to(policy.Viewer, "GET /v1/duplicates", a.duplicates, "last", "since"),

		to(policy.Admin, "GET /v1/backup", a.backup).only(byToken),
		to(policy.Admin, "GET /v1/faults", a.withFaults(a.listFaults)).only(byToken),
		to(policy.Admin, "POST /v1/faults", a.withFaults(a.addFault)).only(byToken),
		to(policy.Admin, "DELETE /v1/faults/{id}", a.withFaults(a.removeFault)).only(byToken),

		to(policy.Viewer, "POST /v1/console/tickets", a.issueTicket).only(byToken),
		to(policy.Viewer, "POST /v1/console/session", a.signIn).only(byToken | byTicket),
		to(policy.Viewer, "GET /v1/console/session", showCaller),
		to(policy.Viewer, "DELETE /v1/console/session", a.signOut).only(bySession),

		to(policy.Viewer, "/", noSuchCall),
	}
}

type route struct {
	pattern string
	// open serves a route that needs no credential. Such a route has no other field.
	open http.HandlerFunc

	// role is the lowest that may call the route.
	role       policy.Role
	kinds      credentialKind
	handle     endpoint
	parameters []string
}

func toAnyone(pattern string, handle http.HandlerFunc) route {
	return route{pattern: pattern, open: handle}
}

// to makes a route for the tokens and sessions that have a role, or a higher one.
func to(role policy.Role, pattern string, handle endpoint, parameters ...string) route {
	return route{pattern: pattern, role: role, kinds: byToken | bySession, handle: handle, parameters: parameters}
}

func (r route) only(kinds credentialKind) route {
	r.kinds = kinds
	return r
}

// roleFor is the role that a request needs. A dry run only reads, so an endpoint that takes dry_run must ask isDryRun.
func (r route) roleFor(request *http.Request) policy.Role {
	if dry, _ := isDryRun(request); dry && slices.Contains(r.parameters, "dry_run") {
		return policy.Viewer
	}
	return r.role
}

func isDryRun(r *http.Request) (bool, error) {
	query := r.URL.Query()
	dry, err := strconv.ParseBool(query.Get("dry_run"))
	if err != nil && query.Has("dry_run") {
		return false, problem.New(problem.BadRequest, "dry_run must be true or false. Nothing was done.")
	}
	return dry, nil
}

// Roles has the role that each route states, or "open", by the route's pattern.
func Roles() map[string]string {
	roles := map[string]string{}
	for _, r := range new(api).routes() {
		roles[r.pattern] = r.role.String()
		if r.open != nil {
			roles[r.pattern] = "open"
		}
	}
	return roles
}
