//go:build integration

package integration

import (
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestBoto3QueuesARetriedMessageOnce(t *testing.T) {
	t.Parallel()
	moto := forwardTo(t, servePython(t, "serve_moto.py"))
	// The sidecar removes its headers, so a signature that covered one would not verify.
	signed := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if signature := r.Header.Get("Authorization"); !strings.Contains(signature, "SignedHeaders=") || strings.Contains(signature, "sidecar-") {
			t.Errorf("the request is signed as %q", signature)
		}
		moto.ServeHTTP(w, r)
	})
	s := behindVendorNames(t, signed,
		vendorHost{"sqs", "profile: aws, url: 'https://sqs.eu-west-1.amazonaws.com'"},
		vendorHost{"sns", "profile: aws, url: 'https://sns.eu-west-1.amazonaws.com'"})
	s.Env = []string{
		"AWS_ACCESS_KEY_ID=testing", "AWS_SECRET_ACCESS_KEY=testing", "AWS_DEFAULT_REGION=eu-west-1",
		"AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"AWS_EC2_METADATA_DISABLED=true", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=true",
	}
	end := runPython(t, s, "", vendorScript(t, "aws_agent.py"))
	want := strings.Fields("batched-first batched-second published-first published-second sent-first sent-second")
	if slices.Sort(end.printed); end.status != 0 || !slices.Equal(end.printed, want) {
		t.Errorf("the agent ended as %+v, want the queue to hold %q", end, want)
	}
	agentPrinted(t, runPython(t, s, "", vendorScript(t, "aws_runs.py")), "run run run step step step")
}
