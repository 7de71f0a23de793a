//go:build unix

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// withNoConfig is an empty folder to run commands in.
func withNoConfig(t *testing.T) (s *testbed.Sidecar, draft func() string) {
	s = testbed.New(t, "")
	startMust(t, os.Remove(filepath.Join(s.Dir, "sidecar.yaml")))
	return s, func() string {
		content, _ := os.ReadFile(filepath.Join(s.Dir, "sidecar.yaml"))
		return string(content)
	}
}

func TestLearnDrillAndRunGuardAnUnknownProgram(t *testing.T) {
	t.Parallel()
	api, model := drillShop(t), drillShop(t)
	front := testbed.NewFront(t, api, "127.0.0.1")
	s, draft := withNoConfig(t)
	s.Env = []string{"SSL_CERT_FILE=" + front.Root, "NO_PROXY=127.0.0.1"}
	refund := "must POST https://" + front.Address + "/orders/1042/refunds "
	steps := []string{
		"header Authorization Bearer " + drillPassword, "must POST " + model.URL + `/v1/chat/completions {"model":"m","messages":[]}`,
		"GET https://" + front.Address + "/orders", refund + `{"amount":5}`, refund + `{"amount":5}`,
	}
	drill(t, s, api, runSuccess, "learn --save run.har", steps...).said("Wrote sidecar.yaml", "Duplicates: .* once more with an equal request", "sidecar drill --tape run.har")
	if got := draft(); strings.Count(got, "match:") != 1 || strings.Contains(got, "1042") || strings.Contains(got, drillPassword) || strings.Contains(got, model.URL) {
		t.Fatalf("want one general route, with no credential and no model, in:\n%s", got)
	}
	drill(t, s, api, runSuccess, "drill --tape run.har --fault kill", steps...).printed(`without +2 duplicates\n +with +ok\n`)
	drill(t, s, api, runSuccess, "run", steps...)
	api.Saw(t, "GET /orders", "POST /orders/1042/refunds", "POST /orders/1042/refunds", "GET /orders", "POST /orders/1042/refunds")
}

func TestLearnReplacesNoFileAndSaysSoBeforeAnyCall(t *testing.T) {
	t.Parallel()
	api := drillShop(t)
	s, draft := withNoConfig(t)
	s.Configure("# mine\n")
	drill(t, s, api, drillFailed, "learn", drillCharge).said("the program was not run: sidecar.yaml exists")
	drill(t, s, api, drillFailed, "learn --stdout --openapi absent.yaml", drillCharge).said("the program was not run", "absent.yaml")
	drill(t, s, api, drillFailed, "learn --config absent/sidecar.yaml", drillCharge).said("the program was not run", "cannot be written")
	api.Saw(t)
	out := drill(t, s, api, runSuccess, "learn --stdout", drillCharge).printed("POST /charges").said(`201 \{"id"`, "no duplicate").read("out")
	if draft() != "# mine\n" {
		t.Errorf("the file is now %q", draft())
	}
	s.Configure(out)
	if said, err := s.Command("check"); err != nil {
		t.Errorf("standard output is not a valid config: %s", said)
	}
}

func TestLearnDraftsFromAServerThatIsInterrupted(t *testing.T) {
	t.Parallel()
	api := drillShop(t)
	s, draft := withNoConfig(t)
	p := runBegin(t, s, []string{"learn"}, "proxy-loopback", "POST "+api.URL+"/charges", "pause").paused()
	startMust(t, p.Process.Signal(syscall.SIGINT))
	p.said("Watching")
	testbed.Eventually(t, "the draft is written", func() bool { return strings.Contains(draft(), "POST /charges") })
	p.ends(runSuccess)
}

func TestLearnSaysWhyItHasNoDraft(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ flags, step, want string }{
		"no call":    {"", "exit 0", "made no call through the sidecar"},
		"a failure":  {"", "exit 3", "made no call, and ended with status 3"},
		"a hang":     {"--timeout 300ms", "hang", "made no call, and was ended after 300ms"},
		"only reads": {"", "GET API/charges", "nothing to guard"},
		"a base URL": {"", "POST $SIDECAR_URL/shop/charges", "calls an upstream by its name"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, draft := withNoConfig(t)
			drill(t, s, drillShop(t), drillFailed, "learn "+c.flags, c.step).said(c.want)
			if draft() != "" {
				t.Errorf("it wrote:\n%s", draft())
			}
		})
	}
}

func TestADraftHoldsForAClientThatMakesUpItsKeys(t *testing.T) {
	t.Parallel()
	api := drillShop(t)
	s, _ := withNoConfig(t)
	const step = `retry POST API/charges {"amount":5}`
	drill(t, s, api, runSuccess, "learn --save run.har", step)
	drill(t, s, api, runSuccess, "drill --tape run.har --run order-7 --fault kill", step).printed(`without +1 duplicate\n +with +ok\n`)
}

func TestATapeOfLearnHasNoCredentialThatItsDraftNamesOrThatLooksRandom(t *testing.T) {
	t.Parallel()
	for header, value := range map[string]string{"X-Billing-Pin": "seven-blue-horses", "X-Acme-Access": "zq81LmPw04hTTx9vKe27"} {
		s, draft := withNoConfig(t)
		drill(t, s, drillShop(t), runSuccess, "learn --save run.har", "header "+header+" "+value, "GET API/charges", drillCharge).said("read the file before you share it")
		saved, err := os.ReadFile(filepath.Join(s.Dir, "run.har"))
		if err != nil || strings.Contains(string(saved)+draft(), value) || !strings.Contains(draft(), "header."+strings.ToLower(header)) {
			t.Errorf("want the draft to name %s, and neither file to have its value (%v):\n%s\n%s", header, err, draft(), saved)
		}
	}
}
