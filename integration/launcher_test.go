//go:build integration

package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// The program is never told to import the package. It fails after two tries of one charge.
func TestAnUnchangedNodeProgramIsGuardedAndUndone(t *testing.T) {
	t.Parallel()
	const url = "https://" + clientsHost
	const post = `{method: "POST", body: "{}", headers: {"Content-Type": "application/json"}`
	for client, charge := range map[string]string{
		"fetch":       `fetch("` + url + `/charges", ` + post + `})`,
		"own undici":  `undici.fetch("` + url + `/charges", ` + post + `, dispatcher: new undici.Agent()})`,
		"axios":       `require("axios").post("` + url + `/charges", {})`,
		"stripe-node": `require("stripe")("sk_test_1", {host: "` + clientsHost + `"}).charges.create({amount: 5, currency: "usd"})`,
	} {
		for _, node := range []string{"node20", "conda"} {
			t.Run(client+" on "+node, func(t *testing.T) {
				t.Parallel()
				api := testbed.NewUpstream(t, testbed.Created)
				routes := "routes: [{name: charge, match: 'POST /{path...}', generated_keys: true, undo: {request: DELETE /charges/1}}]"
				s := testbed.New(t, testbed.NewFront(t, api, clientsHost).Config(clientsHost, routes))
				s.Env = []string{"NODE_PATH=" + installed("typescript", "node_modules")}
				script := `const undici = require("undici"), charge = () => ` + charge + `; charge().then(charge).then(() => process.exit(3))`
				_, said, err := clientsRun(t, s, []string{"run", "--undo-on-failure", "--", program(t, installed(node, "bin", "node")), "-e", script})
				if err == nil || err.Error() != "exit status 3" || len(api.Seen("POST")) != 1 || len(api.Seen("DELETE")) != 1 {
					t.Errorf("the program ended with %v, and the upstream saw %+v\n%s", err, api.Seen(""), said)
				}
			})
		}
	}
}

func TestTheLauncherKeepsTheUsersNodeOptionsAndCanBeLeftOut(t *testing.T) {
	t.Parallel()
	s := testbed.New(t, testbed.NewUpstream(t, testbed.Created).Config(`store: {dir: 'my "data" é'}`))
	own := filepath.Join(s.Dir, "own.cjs")
	check(t, os.WriteFile(own, []byte(`globalThis.own = "kept"`), 0o600))
	s.Env = []string{"NODE_OPTIONS=--require " + own, "PYTHONPATH=mine"}
	report := []string{"--", program(t, "node"), "-p", `[own, Object.keys(require.cache).filter((file) => file.endsWith("preload.cjs")).length, process.env.PYTHONPATH.split(":").length].join()`}
	nested := []string{"run", "--", testbed.Binary(), "run"}
	for _, c := range []struct {
		command []string
		want    string
	}{{[]string{"run"}, "kept,1,2\n"}, {[]string{"run", "--no-instrument"}, "kept,0,1\n"}, {nested, "kept,1,2\n"}, {append(nested, "--no-instrument"), "kept,0,1\n"}} {
		if printed, said, err := clientsRun(t, s, c.command, report); err != nil || printed != c.want {
			t.Errorf("%q ended with %v, and printed %q, want %q\n%s", c.command, err, printed, c.want, said)
		}
	}
}

// Each program charges and then pauses. With RESUME set it charges again, as a resumed node does, and ends.
func TestAnUnchangedProgramThatPausesIsNotCommitted(t *testing.T) {
	t.Parallel()
	const url = "https://" + clientsHost + "/charges"
	for name, command := range map[string][]string{
		"Python": {program(t, installed("agents", "bin", "python")), "-c", `
import os, requests
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.types import interrupt
def charge(state):
    requests.post("` + url + `", json={}).raise_for_status()
    return state if os.environ.get("RESUME") else interrupt("Go on?")
StateGraph(dict).add_node(charge).set_entry_point("charge").compile(InMemorySaver()).invoke({}, {"configurable": {"thread_id": "t"}})`},
		"Node": {program(t, "node"), "-e", `
const { Annotation, MemorySaver, StateGraph, interrupt } = require("@langchain/langgraph");
const charge = async () => (await fetch("` + url + `", { method: "POST", body: "{}" }), process.env.RESUME ? {} : interrupt("Go on?"));
new StateGraph(Annotation.Root({ n: Annotation() })).addNode("charge", charge).addEdge("__start__", "charge")
  .compile({ checkpointer: new MemorySaver() }).invoke({ n: 1 }, { configurable: { thread_id: "t" } }).then(() => process.exit(0));`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := testbed.NewUpstream(t, testbed.Created)
			s := testbed.New(t, testbed.NewFront(t, api, clientsHost).Config(clientsHost, clientsRoutes))
			check(t, os.Symlink(installed("typescript", "node_modules"), filepath.Join(s.Dir, "node_modules")))
			for _, launch := range []struct{ resume, want string }{{"", "not committed, because a graph is paused"}, {"yes", "is committed"}} {
				s.Env = []string{"RESUME=" + launch.resume, "PYTHONPYCACHEPREFIX=" + installed("pycache")}
				if _, said, err := clientsRun(t, s, []string{"run", "--undo-on-failure", "--"}, command); err != nil || !strings.Contains(said, launch.want) {
					t.Errorf("the launch ended with %v, and said\n%s\nwant %q", err, said, launch.want)
				}
			}
			api.Saw(t, "POST /charges")
		})
	}
}
