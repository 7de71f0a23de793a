package e2e

import (
	"archive/zip"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

var storeProfiles = flag.Bool("store-profiles", false, "write the stored ledger of the profiles, if it is missing")

// The urls are fixed, since a ledger keeps them with each route. Only `dial` is ever connected to.
const storedProfilesConfig = `
upstreams:
  stripe: {profile: stripe, url: "http://stripe.test", dial: %[1]q, unmatched: guard}
  github: {profile: github, url: "http://github.test", dial: %[2]q}
defaults: {ttl: 36500d}
runs: {idle: 36500d}
routes:
  - {name: stripe.transfer.keyed, upstream_key: {header: Idempotency-Key, ttl: 36500d}}
  - {name: stripe.payout, upstream_key: {field: "metadata[sidecar_key]", ttl: 36500d}}
`

// The ledger was written by the first release, whose Stripe and GitHub routes had other marks and undos.
// Like the other stored ledgers, it stands for users' data and is never written again.
func TestAStoredLedgerOfTheProfilesIsReplayedAndUndone(t *testing.T) {
	t.Parallel()
	const file = "testdata/format2/profiles.zip"
	stripe, github := newStripeStandIn(t), testbed.NewUpstream(t, testbed.Created)
	s := testbed.New(t, fmt.Sprintf(storedProfilesConfig, strings.TrimPrefix(stripe.URL, "http://"), strings.TrimPrefix(github.URL, "http://")))
	s.Env = []string{testbed.StoredSecret}
	sendDone := func(outcome string) {
		postToStripe(s, "/v1/charges", "amount=1", "r", stripeUUID(1)).Is(t, 200, outcome)
		postToStripe(s, "/v1/payment_intents", "amount=2", "r", "order-2").Is(t, 200, outcome)
		postToStripe(s, "/v1/invoices", "customer=cus_3", "unmatched", "").Is(t, 200, outcome)
		s.Call("POST", "/github/repos/o/r/issues/7/comments", `{"body":"Seen."}`, "Sidecar-Run", "r").Is(t, 201, outcome)
	}
	transfer := func() testbed.Answer { return postToStripe(s, "/v1/transfers", "amount=4", "lost", "order-4") }
	payout := func() testbed.Answer { return postToStripe(s, "/v1/payouts", "amount=5", "lost", stripeUUID(5)) }

	if _, err := os.Stat(file); err != nil && *storeProfiles {
		stripe.faults = []string{"", "", "", "lose", "lose"}
		stripe.afterFault = func() { stripe.objects = nil } // so that no lookup settles them
		s.Serve()
		sendDone("executed")
		transfer().IsProblem(t, 502, "outcome-unknown")
		payout().IsProblem(t, 502, "outcome-unknown")
		startMust(t, s.Stop())
		archiveLedger(t, s, file)
		t.Log(stripe.Seen("POST"))
		return
	}

	archive, err := zip.OpenReader(file)
	startMust(t, err)
	startMust(t, os.CopyFS(s.DataDir(), archive))
	startMust(t, archive.Close())
	stripe.create("charges", nil)
	stripe.create("payment_intents", nil)
	s.Serve()
	sendDone("replayed")
	// A newer package adds these headers to the same retry.
	s.Call("POST", "/github/repos/o/r/issues/7/comments", `{"body":"Seen."}`, "Sidecar-Run", "r", "Sidecar-Scope", "tools", "Sidecar-Attempt", "a").Is(t, 201, "replayed")
	postToStripe(s, "/v1/charges", "amount=1", "r", stripeUUID(9)).Is(t, 200, "replayed")
	transfer().Is(t, 200, "executed")
	payoutID := payout().Is(t, 200, "executed").Effect()
	resent := stripe.Seen("POST")
	if len(resent) != 2 || resent[0].Body != "amount=4&metadata%5Bsidecar_key%5D=order-4" || resent[0].Header.Get("Idempotency-Key") != "order-4" ||
		resent[1].Body != "amount=5&metadata%5Bsidecar_key%5D="+payoutID || resent[1].Header.Get("Idempotency-Key") != stripeUUID(5) {
		t.Errorf("Stripe got %+v, want the two lost calls as they were first sent", resent)
	}
	abortIsClean(t, s, "r")
	stripe.has(t, "refunds", "succeeded", "succeeded")
	github.Saw(t, "DELETE /repos/o/r/issues/comments/1")
}

func archiveLedger(t *testing.T, s *testbed.Sidecar, file string) {
	for _, own := range []string{"admin-token", "ca.pem", "ca-key.pem"} {
		startMust(t, os.RemoveAll(filepath.Join(s.DataDir(), own)))
	}
	out, err := os.Create(file)
	startMust(t, err)
	archive := zip.NewWriter(out)
	startMust(t, archive.AddFS(os.DirFS(s.DataDir())))
	startMust(t, archive.Close())
	startMust(t, out.Close())
}
