package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const updateCommand = "go test ./e2e -run Golden -update"

var updateReleased = flag.Bool("update", false, "rewrite the golden files in testdata/released")

// matchesGolden compares the names that the binary has with a golden file in testdata/released.
func matchesGolden(t *testing.T, name string, has []string) {
	t.Helper()
	path := "testdata/released/" + name
	has = slices.Compact(slices.Sorted(slices.Values(has)))
	if *updateReleased {
		startMust(t, os.WriteFile(path, []byte(strings.Join(has, "\n")+"\n"), 0o644))
	}
	content, err := os.ReadFile(path)
	startMust(t, err)
	released := strings.FieldsFunc(string(content), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range released {
		if !slices.Contains(has, line) {
			t.Errorf("%s has %q, which is gone. If that is meant, add its upgrade step to CHANGELOG.md, and run: %s", name, line, updateCommand)
		}
	}
	for _, line := range has {
		if !slices.Contains(released, line) {
			t.Errorf("%s lacks %q. Run: %s", name, line, updateCommand)
		}
	}
}

var (
	listedCommand = regexp.MustCompile(`(?m)^  ([a-z]+) {2,}[A-Z]`)
	listedFlag    = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)( \w+)?  `)
)

func TestCommandsAndFlagsMatchTheGoldenFileAndEachHasAnExample(t *testing.T) {
	t.Parallel()
	s := testbed.New(t, "")
	var has []string
	eachHelp(t, func(name, help string) {
		_, usage, _ := strings.Cut(help, "Usage:")
		if _, examples, _ := strings.Cut(usage, "Examples:\n"); !strings.Contains(strings.Split(examples, "\n\n")[0], name) {
			t.Errorf("%s --help has no example of it", name)
		}
		has = append(has, name)
		for _, flag := range listedFlag.FindAllStringSubmatch(usage, -1) {
			if flag[2] != "--help" {
				has = append(has, strings.TrimSpace(name+" "+flag[2]+" "+flag[1]))
			}
		}
	})
	matchesGolden(t, "commands.txt", has)
	commandShows(t, s, []string{"__complete", "effects", "list", "--state", ""}, "unknown")
}

// The config package holds the schema to what is really read.
func TestSettingsAndTheirDefaultsAndChoicesMatchTheGoldenFile(t *testing.T) {
	t.Parallel()
	type node struct {
		Default                 any
		Enum                    []any
		AnyOf                   []node
		Items                   *node
		Properties, Definitions map[string]node
	}
	printed, err := testbed.New(t, "").Command("schema")
	startMust(t, err)
	var root node
	startMust(t, json.Unmarshal([]byte(printed), &root))
	var has []string
	var walk func(prefix string, n node)
	walk = func(prefix string, n node) {
		for name, p := range n.Properties {
			if has = append(has, prefix+name); p.Default != nil {
				has[len(has)-1] += fmt.Sprint(" = ", p.Default)
			}
			for _, way := range append(p.AnyOf, p) {
				for _, choice := range way.Enum {
					has = append(has, fmt.Sprint(prefix, name, ": ", choice))
				}
			}
			if p.Items != nil {
				p = *p.Items
			}
			walk(prefix+name+".", p)
		}
	}
	walk("", root)
	for name, definition := range root.Definitions {
		walk("<"+name+">.", definition)
	}
	matchesGolden(t, "settings.txt", has)
}

func TestTheAPIsPathsAndFieldsMatchTheGoldenFile(t *testing.T) {
	t.Parallel()
	s := testbed.New(t, "upstreams: {}")
	s.Env = []string{"SIDECAR_ADMIN_TOKEN=the admin token of a test"}
	s.Serve()
	admin := func(method, path string) testbed.Answer {
		return testbed.Send(t.Context(), nil, method, "http://"+s.Admin+path, "", "Authorization", "Bearer the admin token of a test")
	}
	description, err := openapi3.NewLoader().LoadFromData([]byte(admin("GET", "/v1/openapi.yaml").Body))
	startMust(t, err)
	var has []string
	for path, item := range description.Paths.Map() {
		for method, operation := range item.Operations() {
			if got := admin(method, regexp.MustCompile(`\{\w+\}`).ReplaceAllString(path, "x")); got.Err != nil || strings.Contains(got.Body, "has no such call") {
				t.Errorf("%s %s is described, and gets %+v", method, path, got)
			}
			has = append(has, method+" "+path)
			for _, p := range operation.Parameters {
				if p.Value.In == "query" {
					has = append(has, method+" "+path+"?"+p.Value.Name)
				}
			}
		}
	}
	for name, shape := range description.Components.Schemas {
		for _, part := range append(shape.Value.AllOf, shape) {
			for field := range part.Value.Properties {
				has = append(has, name+"."+field)
			}
			for _, choice := range part.Value.Enum {
				has = append(has, fmt.Sprint(name, ": ", choice))
			}
		}
	}
	matchesGolden(t, "api.txt", has)

	for _, line := range []string{"POST runs/a/commit?wait=1s", "POST runs/b/abort?wait=60s", "GET runs/a", "GET upstreams", "GET healthz", "GET readyz", "GET ca", "GET tally"} {
		method, path, _ := strings.Cut(line, " ")
		if got := s.Call(method, "/_sidecar/"+path, ""); got.Status != http.StatusOK && got.Status != http.StatusAccepted {
			t.Errorf("%s gets %+v", line, got)
		}
	}
}

// The names are spelt out here, so that a changed constant cannot change the test with it.
func TestTheHeadersStay(t *testing.T) {
	t.Parallel()
	const routes = "routes: [{name: order, match: POST /orders}]\n"
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.New(t, api.Config(routes))
	s.Env = []string{"SIDECAR_PROXY_TOKEN=the token of a test's agents"}
	s.Serve()
	gets := func(sent []string, want ...string) {
		t.Helper()
		got := s.Call("POST", "/api/orders", "{}", append(sent, "Sidecar-Token", "the token of a test's agents")...)
		for pair := range slices.Chunk(want, 2) {
			if !regexp.MustCompile("^" + pair[1] + "$").MatchString(got.Header.Get(pair[0])) {
				t.Errorf("with %q the answer has %v, want %q", sent, got.Header, pair)
			}
		}
	}
	for _, sent := range [][]string{{"Idempotency-Key", "k"}, {"Sidecar-Run", "a"}, {"Sidecar-Run", "b"}, {"Sidecar-Run", "b", "Sidecar-Step", "2"}} {
		gets(sent, "Sidecar-Outcome", "executed", "Sidecar-Effect", `\w+`, "Idempotent-Replayed", "")
		gets(sent, "Sidecar-Outcome", "replayed", "Sidecar-Effect", `\w+`, "Idempotent-Replayed", "true")
	}
	gets([]string{"Sidecar-Run", "a", "Idempotency-Key", "new"}, "Sidecar-Outcome", "refused", "X-Should-Retry", "false", "Stripe-Should-Retry", "false")
	api.Saw(t, slices.Repeat([]string{"POST /orders"}, 4)...)
	s.Call("POST", "/api/orders", "{}").IsProblem(t, http.StatusUnauthorized, "unauthorized")

	s.Configure(api.Config(routes + "mode: observe\n"))
	s.Crash()
	gets(nil, "Sidecar-Would", "executed")
}
