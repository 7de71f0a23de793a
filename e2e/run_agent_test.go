//go:build unix

package e2e

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const runAgentFlag = "-be-the-agent"

// The program that these tests run is the test binary itself, with its steps as arguments.
func init() {
	if len(os.Args) < 2 || os.Args[1] != runAgentFlag {
		return
	}
	// A call that slips past the sidecar is to fail here, and not to ask the network for a name.
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("the call went around the sidecar")
	}}
	input := bufio.NewReader(os.Stdin)
	for _, step := range os.Args[2:] {
		runAgentStep(step, input)
	}
	os.Exit(0)
}

func runAgentStep(step string, input *bufio.Reader) {
	switch verb, rest, _ := strings.Cut(step, " "); verb {
	case "GET", "POST":
		runAgentCall(verb, os.ExpandEnv(rest))
	case "send":
		runAgentSend(strings.SplitN(rest, " ", 4))
	case "header":
		name, value, _ := strings.Cut(rest, " ")
		runAgentHeader.Set(name, value)
	case "env":
		fmt.Println(strings.Join(os.Environ(), "\n"))
	case "pause":
		fmt.Println("paused")
		line, _ := input.ReadString('\n')
		fmt.Print("read ", line)
	case "trap":
		signals := make(chan os.Signal, 1)
		signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1)
		fmt.Println("paused")
		fmt.Println("got", <-signals)
	case "background":
		go runAgentCall("POST", rest)
	case "proxy-loopback":
		http.DefaultTransport.(*http.Transport).Proxy = func(*http.Request) (*url.URL, error) { return url.Parse(os.Getenv("HTTPS_PROXY")) }
	case "distrust":
		http.DefaultTransport.(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
	case "exit":
		status, _ := strconv.Atoi(os.ExpandEnv(rest))
		os.Exit(status)
	default:
		drillAgentStep(verb, rest, input)
	}
}

// runAgentHeader goes with each later GET and POST.
var runAgentHeader = http.Header{}

func runAgentCall(method, target string) {
	var body io.Reader
	header := runAgentHeader.Clone()
	if method == "POST" {
		body = strings.NewReader(`{"amount":5}`)
		header.Set("Content-Type", "application/json")
	}
	request, err := http.NewRequest(method, target, body)
	if err != nil {
		panic(err)
	}
	request.Header = header
	runAgentPrint(http.DefaultClient.Do(request)) //nolint:bodyclose // it closes the body
}

// runAgentSend takes a method, a URL, an idempotency key or "-" for none, and a JSON body.
func runAgentSend(words []string) {
	request, err := http.NewRequest(words[0], words[1], strings.NewReader(words[3]))
	if err != nil {
		panic(err)
	}
	request.Header.Set("Content-Type", "application/json")
	if words[2] != "-" {
		request.Header.Set("Idempotency-Key", words[2])
	}
	runAgentPrint(http.DefaultClient.Do(request)) //nolint:bodyclose // it closes the body
}

func runAgentPrint(answer *http.Response, err error) {
	if err != nil {
		fmt.Println("failed:", err)
		return
	}
	defer func() { _ = answer.Body.Close() }()
	body, _ := io.ReadAll(answer.Body)
	fmt.Printf("%d [%s] %s\n", answer.StatusCode, answer.Header.Get("Sidecar-Outcome"), body)
}

const (
	runHost   = "api.shop.test"
	runCharge = "POST https://" + runHost + "/charges"
	runRoutes = `
routes:
  - name: charge
    match: POST /charges
    undo:
      request: DELETE /charges/${response.body.id}
  - name: mail
    match: POST /mails
`
)

// runShop is a folder with a config for an HTTPS upstream. No sidecar is up.
func runShop(t *testing.T, handle testbed.Handler) (*testbed.Upstream, *testbed.Sidecar) {
	t.Helper()
	api := testbed.NewUpstream(t, handle)
	return api, testbed.New(t, testbed.NewFront(t, api, runHost).Config(runHost, runRoutes))
}

// runProcess is a command of the binary's that is under way.
type runProcess struct {
	*exec.Cmd

	t     *testing.T
	input io.WriteCloser
	dir   string
}

// runBegin starts the binary with the arguments in command, and the agent after them if it has steps.
func runBegin(t *testing.T, s *testbed.Sidecar, command []string, steps ...string) *runProcess {
	t.Helper()
	if len(steps) > 0 {
		self, err := os.Executable()
		startMust(t, err)
		command = slices.Concat(command, []string{"--", self, runAgentFlag}, steps)
	}
	p := &runProcess{Cmd: exec.CommandContext(t.Context(), testbed.Binary(), command...), t: t, dir: t.TempDir()}
	p.Dir, p.Env = s.Dir, []string{"SIDECAR_LISTEN=127.0.0.1:0", "SIDECAR_ADMIN_LISTEN=127.0.0.1:0", "GORACE=atexit_sleep_ms=0"}
	if s.Process != nil {
		p.Env = append(p.Env, "SIDECAR_LISTEN="+s.Listen)
	}
	p.Env = append(p.Env, s.Env...)
	p.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // with a terminal, SIGINT would be taken for a Ctrl-C
	create := func(name string) *os.File {
		f, err := os.Create(filepath.Join(p.dir, name))
		startMust(t, err)
		t.Cleanup(func() { _ = f.Close() })
		return f
	}
	var err error
	p.Stdout, p.Stderr = create("out"), create("err")
	p.input, err = p.StdinPipe()
	startMust(t, errors.Join(err, p.Start()))
	return p
}

func (p *runProcess) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(p.dir, name))
	return string(content)
}

func (p *runProcess) paused() *runProcess {
	p.t.Helper()
	testbed.Eventually(p.t, "the program pauses", func() bool {
		if said := p.read("err"); strings.Contains(said, "did not start") {
			p.t.Fatal(said)
		}
		return strings.Contains(p.read("out"), "paused")
	})
	return p
}

// ends lets the program go on, and fails the test unless the command ends in this state, such as "exit status 3".
func (p *runProcess) ends(state string) *runProcess {
	p.t.Helper()
	_ = p.input.Close()
	if _ = p.Wait(); p.ProcessState.String() != state || strings.Contains(p.read("err"), "DATA RACE") {
		p.t.Fatalf("got %s, want %s\n%s%s", p.ProcessState, state, p.read("out"), p.read("err"))
	}
	if log, _ := os.ReadFile(filepath.Join(p.Dir, "sidecar-data", "run", "serve.log")); strings.Contains(string(log), "DATA RACE") {
		p.t.Fatalf("%s", log)
	}
	return p
}

// printed and said hold standard output and standard error to patterns in their order.
func (p *runProcess) printed(patterns ...string) *runProcess {
	p.t.Helper()
	return p.shows("out", patterns)
}

func (p *runProcess) said(patterns ...string) *runProcess {
	p.t.Helper()
	return p.shows("err", patterns)
}

func (p *runProcess) shows(name string, patterns []string) *runProcess {
	p.t.Helper()
	if !regexp.MustCompile("(?s)" + strings.Join(patterns, ".*")).MatchString(p.read(name)) {
		p.t.Fatalf("want %q in std%s; got\n%s%s", patterns, name, p.read("out"), p.read("err"))
	}
	return p
}

// variables is what the step "env" printed.
func (p *runProcess) variables() map[string]string {
	variables := map[string]string{}
	for line := range strings.Lines(p.read("out")) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		variables[name] = value
	}
	return variables
}

const runSuccess = "exit status 0"

func runWith(flags ...string) []string { return append([]string{"run"}, flags...) }
