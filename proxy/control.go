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

// serveControl serves /_sidecar: an agent's requests about its run, and the health checks.
func (x *exchange) serveControl() error {
	path, query, _ := strings.Cut(strings.TrimPrefix(x.control, controlPrefix), "?")
	segments := strings.Split(strings.Trim(path, "/"), "/")
	var run string
	if segments[0] == "runs" && len(segments) > 1 {
		run, segments[1] = wire.Unescape(segments[1]), "{run}"
		err := dedupe.CheckRun(run)
		if err == nil {
			run, err = x.storedRun(run) // so every request below is about the agent's own run
		}
		if err != nil {
			return err
		}
	}
	if segments[0] == "mcp" && len(segments) == 2 && x.method == http.MethodGet {
		return x.attachBridge(wire.Unescape(segments[1]))
	}
	if path == "/functions" && x.method == http.MethodGet {
		return x.attachProgram()
	}
	if segments[0] == "functions" && len(segments) == 2 && x.method == http.MethodPost {
		return x.callFunction(wire.Unescape(segments[1]))
	}
	method, runs := x.method, x.activeRuns()
	if method == http.MethodHead {
		method = http.MethodGet
	}
	x.controlRoute = strings.Join(segments, "/")
	switch method + " " + x.controlRoute {
	case "GET healthz":
		if err := x.server.Alive(); err != nil {
			return err
		}
		return x.writeJSON(http.StatusOK, map[string]string{"status": "alive"})
	case "GET readyz":
		if err := x.server.Ready(); err != nil {
			return err
		}
		return x.writeJSON(http.StatusOK, map[string]string{"status": "ready"})
	case "GET upstreams":
		return x.listUpstreams(query)
	case "GET ca":
		x.writeContent(http.StatusOK, "application/x-pem-file", x.server.Authority.PEM())
		return nil
	case "GET tally":
		values, _ := url.ParseQuery(query)
		return x.writeJSON(http.StatusOK, x.server.stats.list(statsUser{x.agent, values.Get("user")}))
	case "GET runs/{run}":
		report, err := runs.Report(run)
		if err != nil {
			return err
		}
		return x.writeReport(report)
	case "GET runs/{run}/summary":
		return x.showSummary(run)
	case "POST runs/{run}/repeat":
		return x.allowRepeat(run, query)
	case "GET runs/{run}/turn":
		return x.showTurn(run, nil)
	case "POST runs/{run}/turn":
		return x.endTurn(run, query)
	case "POST runs/{run}/commit":
		return x.commit(run, query)
	case "POST runs/{run}/abort":
		return x.abort(run, query)
	case "POST runs/{run}/rollback":
		return x.rollback(run, query)
	case "POST runs/{run}/restart":
		return x.restart(run, query)
	case "POST runs/{run}/follow":
		return x.follow(run, query)
	}
	x.controlRoute = ""
	return problem.New(problem.NotFound,
		"The sidecar serves GET /_sidecar/runs/{run} and its /summary and /turn; POST /_sidecar/runs/{run}/commit, /abort, /rollback, /restart, /follow, /repeat and /turn; "+
			"and GET /_sidecar/upstreams, /ca, /tally, /healthz and /readyz.")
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
