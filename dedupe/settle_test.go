package dedupe_test

import (
	"strings"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/enginetest"
)

const (
	lookUp = "GET /charges"
	lookup = `    mark: {header.X-Effect: "${effect.id}"}
    lookup:
      request: GET /charges?effect=${effect.id}
      found: size(lookup.body.items) > 0
      absent: lookup.status == 200 && size(lookup.body.items) == 0
      result: lookup.body.items[0].charge
      settle: 500ms
`
	upstreamKey = "    upstream_key: {header: Idempotency-Key, ttl: 10m}\n"
)

var (
	found           = reply{Status: 200, Body: `{"items":[{"charge":{"id":"found"}}]}`}
	foundUnreadable = reply{Status: 200, Body: `{"items":[{}]}`}
	absent          = reply{Status: 200, Body: `{"items":[]}`}
	lookupFails     = reply{Status: 500, Body: `{}`}
)

func TestARetrySettlesAnUnknownEffect(t *testing.T) {
	for name, tc := range map[string]struct {
		settings string
		lookups  []reply
		want     string
		received []string
	}{
		"by its upstream key":             {upstreamKey + lookup, nil, "executed", []string{charge, charge}},
		"by a lookup that finds it":       {lookup, []reply{found}, "recovered", []string{charge, lookUp}},
		"by an absence, once it counts":   {lookup, []reply{absent, absent}, "executed", []string{charge, lookUp, lookUp, charge}},
		"not by an absence that is early": {lookup, []reply{absent, found}, "recovered", []string{charge, lookUp, lookUp}},
		"not by a lookup that fails":      {lookup, []reply{lookupFails}, "outcome-unknown", []string{charge, lookUp}},
		"blindly if the route says so":    {lookup + "    on_unknown: retry\n", []reply{lookupFails}, "executed", []string{charge, lookUp, charge}},
		"never blindly once it is found":  {lookup + "    on_unknown: retry\n", []reply{foundUnreadable}, "outcome-unknown", []string{charge, lookUp}},
	} {
		t.Run(name, func(t *testing.T) {
			enginetest.Run(t, charges+tc.settings, func(t *testing.T, s *sidecar) {
				s.Upstream.Script(charge, enginetest.Lost)
				s.Upstream.Script(lookUp, tc.lookups...)
				s.Want("outcome-unknown", s.Call(charge, `{}`))
				s.Want(tc.want, s.Call(charge, `{}`))
				s.WantReceived(tc.received...)
			})
		})
	}
}

func TestAnUpstreamKeyProtectsAResendOnlyWhileItIsRemembered(t *testing.T) {
	enginetest.Run(t, charges+upstreamKey+"    timeout: 1m\n", func(t *testing.T, s *sidecar) {
		s.Upstream.Script(charge, enginetest.Lost, enginetest.Lost)
		s.Want("outcome-unknown", s.Call(charge, `{}`))
		time.Sleep(9 * time.Minute)
		s.Want("outcome-unknown", s.Call(charge, `{}`))
		time.Sleep(time.Second) // a send could now outlast the key
		s.Want("outcome-unknown", s.Call(charge, `{}`))
		s.WantReceived(charge, charge)
		if sent := s.Upstream.Received(); sent[0].Header.Get(key) == "" || sent[0].Header.Get(key) != sent[1].Header.Get(key) {
			t.Errorf("the sends had the keys %q and %q", sent[0].Header.Get(key), sent[1].Header.Get(key))
		}
	})
}

func TestTheSameCallUnderANewKeySettlesTheFirst(t *testing.T) {
	for name, tc := range map[string]struct {
		settings string
		lookups  []reply
		want     string
		received []string
	}{
		"with no way to settle": {"", nil, "outcome-unknown", []string{charge}},
		"and never blindly":     {"    on_unknown: retry\n", nil, "outcome-unknown", []string{charge}},
		"which happened":        {lookup, []reply{found}, "possible-duplicate", []string{charge, lookUp}},
		"which did not happen":  {lookup, []reply{absent, absent}, "executed", []string{charge, lookUp, lookUp, charge}},
		"under the first key":   {upstreamKey, nil, "possible-duplicate", []string{charge, charge}},
	} {
		t.Run(name, func(t *testing.T) {
			enginetest.Run(t, charges+tc.settings, func(t *testing.T, s *sidecar) {
				s.Upstream.Script(charge, enginetest.Lost)
				s.Upstream.Script(lookUp, tc.lookups...)
				s.Want("outcome-unknown", s.Call(charge, `{}`, run, "r", key, "first"))
				second := s.Want(tc.want, s.Call(charge, `{}`, run, "r", key, "second"))
				s.WantReceived(tc.received...)
				if tc.want == "outcome-unknown" && strings.Contains(second.Problem.Detail, "Sidecar-Step") {
					t.Errorf("the refusal suggests sending the call again: %s", second.Problem.Detail)
				}
				if sent := s.Upstream.Received(); tc.settings == upstreamKey && sent[1].Header.Get(key) != sent[0].Header.Get(key) {
					t.Errorf("the resend had the key %q", sent[1].Header.Get(key))
				}
			})
		})
	}
}

// The lookup that a retry waits for can be overtaken by one in the background, and the effect can then expire.
func TestAnEffectMayExpireWhileItsLookupIsUnderWay(t *testing.T) {
	enginetest.Run(t, charges+lookup+"    window: 2s\n    ttl: 2s\n    timeout: 1m\n", func(t *testing.T, s *sidecar) {
		slow := absent
		slow.Delay = 30 * time.Second
		s.Upstream.Script(charge, enginetest.Lost)
		s.Upstream.Script(lookUp, slow, absent)
		s.Want("outcome-unknown", s.Call(charge, `{}`))
		time.Sleep(600 * time.Millisecond)
		s.Want("executed", s.Call(charge, `{}`))
		s.WantReceived(charge, lookUp, lookUp, charge)
	})
}

func TestTheSameCallUnderANewKeyWaitsForTheFirst(t *testing.T) {
	for want, first := range map[string]reply{
		"possible-duplicate": {Status: 201, Body: `{}`, Delay: 2 * time.Second},
		"executed":           {Status: 400, Body: `{}`, Delay: 2 * time.Second},
		"in-flight":          {Status: 201, Body: `{}`, Delay: 8 * time.Second},
	} {
		t.Run(want, func(t *testing.T) {
			enginetest.Run(t, charges+"    wait: 5s\n", func(t *testing.T, s *sidecar) {
				s.Upstream.Script(charge, first)
				go s.Call(charge, `{}`, run, "r", key, "first")
				time.Sleep(time.Second)
				s.Want(want, s.Call(charge, `{}`, run, "r", key, "second"))
				time.Sleep(time.Minute)
				if got, sent := len(s.Upstream.Received()), want == "executed"; sent && got != 2 || !sent && got != 1 {
					t.Errorf("the upstream received %d requests", got)
				}
			})
		})
	}
}
