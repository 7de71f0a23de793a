//go:build integration

package integration

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// answerAsAsked gives the status in the body's field `status`, or makes a thing.
func answerAsAsked(w http.ResponseWriter, r *http.Request, n int) {
	var asked struct{ Status int }
	if json.NewDecoder(r.Body).Decode(&asked) == nil && asked.Status != 0 {
		testbed.Reply(w, asked.Status, `{}`)
		return
	}
	testbed.Created(w, r, n)
}

func TestBothPackagesPassTheScenarios(t *testing.T) {
	t.Parallel()
	folder, err := filepath.Abs("../adapters/scenarios")
	check(t, err)
	var suite struct {
		Config    string
		Scenarios map[string]struct {
			Program          any
			Prints, Upstream []string
		}
	}
	content, err := os.ReadFile(filepath.Join(folder, "scenarios.yaml"))
	check(t, err)
	check(t, yaml.Unmarshal(content, &suite))
	if len(suite.Scenarios) == 0 {
		t.Fatal("there is no scenario")
	}
	project := builtTypeScript(t)
	check(t, os.CopyFS(filepath.Join(project, "scenarios"), os.DirFS(folder)))
	for language, player := range map[string][]string{
		"Python":     {python(t), filepath.Join(folder, "play.py")},
		"TypeScript": {program(t, "node"), filepath.Join(project, "scenarios", "play.mjs")},
	} {
		for name, scenario := range suite.Scenarios {
			t.Run(language+"/"+name, func(t *testing.T) {
				t.Parallel()
				api := testbed.NewUpstream(t, answerAsAsked)
				s := testbed.New(t, testbed.NewFront(t, api, clientsHost).Config(clientsHost, suite.Config))
				actions, err := json.Marshal(scenario.Program)
				check(t, err)
				printed, said, err := clientsRun(t, s, []string{"run", "--"}, player, []string{"https://" + clientsHost, string(actions)})
				if want := strings.Join(scenario.Prints, "\n") + "\n"; err != nil || printed != want {
					t.Errorf("the program ended with %v, and printed\n%swant\n%s%s", err, printed, want, said)
				}
				api.Saw(t, scenario.Upstream...)
			})
		}
	}
}
