//go:build integration

package integration

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const stripeNode = "stripe-node"

// pythonSDKs has boto3 once for each of its protocols.
var pythonSDKs = []string{
	"stripe-python", "openai", "boto3 json", "boto3 rest-json", "boto3 query", "boto3 ec2", "boto3 rest-xml", "boto3 smithy-rpc-v2-cbor",
}

// sdkJob is calls that one SDK makes, all equal, to a relay of its own.
type sdkJob struct {
	Client string `json:"client"`
	URL    string `json:"url"`
	Calls  int    `json:"calls"`

	relay   *testbed.Upstream
	endings []sdkEnding
}

// sdkEnding is how a call ended: with success, with the SDK's own error, or with any other exception.
type sdkEnding struct {
	Succeeded         bool
	Status            int
	Code, Text, Crash string
}

func newSDKJob(t *testing.T, client string, calls int, relay testbed.Handler) *sdkJob {
	job := &sdkJob{Client: client, Calls: calls, relay: testbed.NewUpstream(t, relay)}
	job.URL = job.relay.URL
	return job
}

// relayTo passes a request on to a base URL, with its own headers. change may be nil.
func relayTo(t *testing.T, base string, transport *http.Transport, change func(*http.Request)) *httputil.ReverseProxy {
	t.Helper()
	target, err := url.Parse(base)
	check(t, err)
	transport.DisableKeepAlives, transport.DisableCompression = true, true
	return &httputil.ReverseProxy{Transport: transport, Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(target)
		if change != nil {
			change(r.Out)
		}
	}}
}

// runSDKJobs fills in each job's endings. The programs get no variable of this process's, so none can send them elsewhere.
func runSDKJobs(t *testing.T, jobs []*sdkJob, env ...string) {
	t.Helper()
	env = append(env, "HOME="+t.TempDir(), "NODE_PATH="+installed("node", "node_modules"),
		"PYTHONPATH="+vendorScript(t, "")+":"+installed("tracers"), "PYTHONPYCACHEPREFIX="+installed("pycache"),
		"AWS_ACCESS_KEY_ID=testing", "AWS_SECRET_ACCESS_KEY=testing", "AWS_DEFAULT_REGION=eu-west-1", "AWS_EC2_METADATA_DISABLED=true",
		"AWS_CONFIG_FILE="+os.DevNull, "AWS_SHARED_CREDENTIALS_FILE="+os.DevNull)
	inNode := slices.DeleteFunc(slices.Clone(jobs), func(job *sdkJob) bool { return job.Client != stripeNode })
	inPython := slices.DeleteFunc(slices.Clone(jobs), func(job *sdkJob) bool { return job.Client == stripeNode })
	runSDKScript(t, inNode, env, program(t, "node"), "testdata/sdks/calls.cjs")
	runSDKScript(t, inPython, env, python(t), "testdata/sdks/calls.py")
}

func runSDKScript(t *testing.T, jobs []*sdkJob, env []string, interpreter, script string) {
	t.Helper()
	if len(jobs) == 0 {
		return
	}
	argument, err := json.Marshal(jobs)
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	var messages strings.Builder
	cmd := exec.CommandContext(ctx, interpreter, script, string(argument))
	cmd.Env, cmd.Stderr = env, &messages
	out, err := cmd.Output()
	var endings [][]sdkEnding
	if err != nil || json.Unmarshal(out, &endings) != nil || len(endings) != len(jobs) {
		t.Fatalf("%s: %v; scripts/integration installs what it needs\n%s%s", script, err, out, &messages)
	}
	for i, job := range jobs {
		job.endings = endings[i]
	}
}
