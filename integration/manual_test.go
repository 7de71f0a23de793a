//go:build integration

package integration

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// codeBlock is a fenced block of a page. It is a file if its fence has a title.
type codeBlock struct{ language, file, text string }

func blocksOf(t *testing.T, page string) (blocks []codeBlock) {
	t.Helper()
	content, err := os.ReadFile("../" + page)
	check(t, err)
	for _, block := range regexp.MustCompile("(?s)```(\\w+)(?: title=\"([^\"]+)\")?\n(.*?)```").FindAllStringSubmatch(string(content), -1) {
		blocks = append(blocks, codeBlock{block[1], block[2], block[3]})
	}
	return blocks
}

func unusedPort(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer func() { _ = listener.Close() }()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

// newGoPath has `go install` write to a new folder, which comes first on PATH.
func newGoPath(t *testing.T) []string {
	dir := t.TempDir()
	return []string{"GOPATH=" + dir, "GOBIN=", "GOMODCACHE=" + strings.TrimSpace(shell(t, "..", "go env GOMODCACHE")), "PATH=" + dir + "/bin:" + os.Getenv("PATH")}
}

// One shell saves each file and runs each command. A text block is the output of the commands before it, with … for any text.
func TestTheTutorialPrintsWhatItSays(t *testing.T) {
	t.Parallel()
	const separator = "--- next block ---\n"
	relocate := strings.NewReplacer("~/", t.TempDir()+"/", "9000", unusedPort(t))
	script, want := "trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT\n", []string{}
	for _, block := range blocksOf(t, "docs/tutorial.md") {
		switch text := relocate.Replace(block.text); {
		case block.file != "":
			script += fmt.Sprintf("cat > %s <<'END'\n%sEND\n", block.file, text)
		case block.language == "sh":
			script, want = script+"echo "+separator+text, append(want, "…")
		case block.language == "text":
			want[len(want)-1] = text
		default:
			t.Fatalf("the test cannot use this block: %+v", block)
		}
	}
	env := append(newGoPath(t), "SIDECAR_LISTEN=127.0.0.1:"+unusedPort(t), "SIDECAR_ADMIN_LISTEN=127.0.0.1:"+unusedPort(t))
	got := strings.Split(shell(t, "..", script, env...), separator)[1:]
	for i, output := range want {
		if pattern := "(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(output), "…", ".*") + "$"; !regexp.MustCompile(pattern).MatchString(got[i]) {
			t.Errorf("block %d printed\n%swant\n%s", i+1, got[i], output)
		}
	}
}

// The agent stands for the reader's own. It charges twice.
const retryingAgent = `import os, urllib.request
for _ in range(2):
    urllib.request.urlopen(os.environ["API"] + "/charges", b"amount=500&currency=usd&customer=cus_1")
`

func TestTheReadmesCommandsDoWhatItSays(t *testing.T) {
	t.Parallel()
	blocks := blocksOf(t, "README.md")
	demo, tests, _ := strings.Cut(blocks[0].text, "\n")
	says(t, shell(t, "..", demo), "with the sidecar")
	ci, err := os.ReadFile("../.ci/run")
	check(t, err)
	says(t, strings.ReplaceAll(string(ci), " -count=1", ""), "step "+tests)

	api, folder := testbed.NewUpstream(t, testbed.Created), t.TempDir()
	check(t, os.WriteFile(filepath.Join(folder, "agent.py"), []byte(retryingAgent), 0o600))
	install, guard, _ := strings.Cut(blocks[1].text, "\n")
	// The commands get a terminal, at which the reader answers the drill's question.
	const atTerminal = `python -c 'import os, pty; exit(os.waitstatus_to_exitcode(pty.spawn(["bash", "-ec", os.environ["GUARD"]])))' <<< y`
	script := fmt.Sprintf("%s\ncd %q\nPATH=%q:$PATH\n%s", install, folder, installed("agents", "bin"), atTerminal)
	says(t, shell(t, "..", script, append(newGoPath(t), "API="+api.URL, "GUARD="+guard)...), "Duplicates: ", "Run it? [y/N]", "Passed: ", "1 sent, 1 replayed")
	if charges := len(api.Seen("POST /charges")); charges != 4 {
		t.Errorf("there were %d charges, want two under learn, one under drill and one under run", charges)
	}
}

const deliveries = `
import os, requests

def order(fails):
    def work():
        requests.post(os.environ["API"] + "/orders", json={"item": "lamp"}).raise_for_status()
        if fails:
            raise LookupError("out of stock")
    return work

for fails in True, False, False:
    print(handle("job-1", order(fails)))
`

func TestTheWorkerOfTheGuideDoesAJobOnceOverThreeDeliveries(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) { testbed.Reply(w, http.StatusOK, `{}`) })
	s := testbed.New(t, api.Config("routes: [{name: order, match: POST /orders, undo: {request: DELETE /orders/1}}]"))
	for _, block := range blocksOf(t, "docs/guides/worker.md") {
		if block.file != "" {
			check(t, os.WriteFile(filepath.Join(s.Dir, block.file), []byte(block.text+deliveries), 0o600))
		}
	}
	s.Env = []string{"API=" + api.URL}
	out, err := s.Command("run", "--", installed("agents", "bin", "python"), "worker.py")
	check(t, err)
	says(t, out, "job-1 did not finish: out of stock\nundone\ncommitted\ncommitted\n")
	api.Saw(t, "POST /orders", "DELETE /orders/1", "POST /orders")
}
