package proxy

import (
	"encoding/json"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// caller says who may use a route under /_sidecar, if the sidecar needs a token.
type caller int

const (
	// anyone is for a health check, since an orchestrator has no token.
	anyone caller = iota + 1
	// anyAgent reaches only the runs, the counts and the functions of the agent whose token it brings.
	anyAgent
)

// controlRoute is a request of an agent to the sidecar itself. serve gets the value of the path's placeholder.
type controlRoute struct {
	method, path string
	caller       caller
	serve        func(x *exchange, value, query string) error
}

var controlRoutes = []controlRoute{
	{"GET", "healthz", anyone, func(x *exchange, _, _ string) error { return x.showHealth(x.server.Alive, "alive") }},
	{"GET", "readyz", anyone, func(x *exchange, _, _ string) error { return x.showHealth(x.server.Ready, "ready") }},
	{"GET", "upstreams", anyAgent, func(x *exchange, _, query string) error { return x.listUpstreams(query) }},
	{"GET", "ca", anyAgent, (*exchange).showAuthority},
	{"GET", "tally", anyAgent, (*exchange).showTally},
	{"GET", "runs/{run}", anyAgent, (*exchange).showRun},
	{"GET", "runs/{run}/summary", anyAgent, func(x *exchange, run, _ string) error { return x.showSummary(run) }},
	{"GET", "runs/{run}/turn", anyAgent, func(x *exchange, run, _ string) error { return x.showTurn(run, nil) }},
	{"POST", "runs/{run}/turn", anyAgent, (*exchange).endTurn},
	{"POST", "runs/{run}/commit", anyAgent, (*exchange).commit},
	{"POST", "runs/{run}/abort", anyAgent, (*exchange).abort},
	{"POST", "runs/{run}/rollback", anyAgent, (*exchange).rollback},
	{"POST", "runs/{run}/restart", anyAgent, (*exchange).restart},
	{"POST", "runs/{run}/follow", anyAgent, (*exchange).follow},
	{"POST", "runs/{run}/repeat", anyAgent, (*exchange).allowRepeat},
	{"GET", "functions", anyAgent, func(x *exchange, _, _ string) error { return x.attachProgram() }},
	{"POST", "functions/{name}", anyAgent, func(x *exchange, name, _ string) error { return x.callFunction(name) }},
	{"GET", "mcp/{name}", anyAgent, func(x *exchange, name, _ string) error { return x.attachBridge(name) }},
}

// serveControl serves /_sidecar: an agent's requests about its run, and the health checks.
func (x *exchange) serveControl() (err error) {
	path, query, _ := strings.Cut(strings.TrimPrefix(x.control, controlPrefix), "?")
	segments := strings.Split(strings.Trim(path, "/"), "/")
	var value string
	if len(segments) > 1 {
		value, segments[1] = wire.Unescape(segments[1]), "{name}"
	}
	if segments[0] == "runs" && len(segments) > 1 {
		segments[1], err = "{run}", dedupe.CheckRun(value)
		if err == nil {
			value, err = x.storedRun(value) // so no route can reach another agent's run
		}
		if err != nil {
			return err
		}
	}
	method, pattern := x.method, strings.Join(segments, "/")
	if method == http.MethodHead {
		method = http.MethodGet
	}
	for _, route := range controlRoutes {
		if route.method == method && route.path == pattern {
			x.controlRoute = pattern
			return route.serve(x, value, query)
		}
	}
	var listed []string
	for _, route := range controlRoutes {
		listed = append(listed, route.method+" "+route.path)
	}
	return problem.New(problem.NotFound, "Under %s/, the sidecar serves: %s.", controlPrefix, strings.Join(listed, ", "))
}

func (x *exchange) showHealth(check func() error, status string) error {
	if err := check(); err != nil {
		return err
	}
	return x.writeJSON(http.StatusOK, map[string]string{"status": status})
}

func (x *exchange) showAuthority(_, _ string) error {
	x.writeContent(http.StatusOK, "application/x-pem-file", x.server.Authority.PEM())
	return nil
}

func (x *exchange) showTally(_, query string) error {
	values, _ := url.ParseQuery(query)
	return x.writeJSON(http.StatusOK, x.server.stats.list(statsUser{x.agent, values.Get("user")}))
}

func (x *exchange) showRun(run, _ string) error {
	report, err := x.activeRuns().Report(run)
	if err != nil {
		return err
	}
	return x.writeReport(report)
}

// listUpstreams leaves the paths out, since one can hold a secret.
func (x *exchange) listUpstreams(query string) error {
	type entry struct {
		Name   string      `json:"name"`
		Scheme string      `json:"scheme"`
		Host   string      `json:"host"`
		Port   json.Number `json:"port"`
	}
	stale, digest := x.server.AwaitReload() // the client is about to start a program, perhaps just after an edit
	x.policy = x.server.engine.Policy()
	entries, mode := []entry{}, "enforce"
	for _, u := range x.policy.Upstreams() {
		host, port, _ := net.SplitHostPort(u.Origin.Address)
		entries = append(entries, entry{u.Name, u.Origin.Scheme(), host, json.Number(port)})
	}
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.Name, b.Name) })
	if x.policy.Observe {
		mode = "observe"
	}
	setup := map[string]any{"mode": mode, "stale": stale, "upstreams": entries}
	// The digest is compared but never returned, since the file can hold a password.
	if values, _ := url.ParseQuery(query); values.Get("config") != "" && digest != "" {
		setup["other_config"] = values.Get("config") != digest
	}
	if x.server.AllHosts {
		setup["all_hosts"] = true
	}
	if x.server.Tape != nil {
		setup["tape"] = true
	}
	return x.writeJSON(http.StatusOK, setup)
}

// readControlBody comes before any change to a run, since a truncated request must do nothing.
func (x *exchange) readControlBody() error {
	// Any web page can make a browser post to a loopback address.
	if _, fromPage := x.header.Lookup("Origin"); fromPage {
		return problem.New(problem.Unauthorized, "A web page may not change a run. Send this from the agent, without an Origin header.")
	}
	x.request = new(wire.Request)
	return x.readBody()
}

func (x *exchange) writeJSON(status int, value any) error {
	body, err := json.Marshal(value)
	if err == nil {
		x.writeContent(status, "application/json", append(body, '\n'))
	}
	return err
}

func (x *exchange) writeContent(status int, contentType string, body []byte) {
	x.write(&wire.Response{Status: status, Header: wire.Header{{Name: "Content-Type", Value: contentType}}, Body: body})
}
