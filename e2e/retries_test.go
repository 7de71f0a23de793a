package e2e

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// This file has the kinds of retry that a route with only `match` must stop, and the new calls that it must send.

const matchOnlyRoutes = `routes:
  - {name: post, match: "POST /{path...}"}
  - {name: patch, match: "PATCH /{path...}"}
`

func startMatchOnly(t *testing.T, handle testbed.Handler) (*testbed.Upstream, *testbed.Sidecar) {
	api := testbed.NewUpstream(t, handle)
	return api, testbed.Start(t, api.Config(matchOnlyRoutes))
}

func inAttempt(attempt string, more ...string) []string {
	return append([]string{"Sidecar-Run", "r", "Sidecar-Attempt", attempt}, more...)
}

func sawCount(t *testing.T, api *testbed.Upstream, prefix string, want int) {
	t.Helper()
	if got := len(api.Seen(prefix)); got != want {
		t.Fatalf("the upstream saw %q %d times, want %d", prefix, got, want)
	}
}

func mailWith(boundary, text string) string {
	mail := fmt.Sprintf("From: shop@example.com\r\nTo: ada@example.com\r\nSubject: Your order\r\nMessage-ID: <%s@example.com>\r\nDate: %s\r\nMIME-Version: 1.0\r\n"+
		"Content-Type: multipart/mixed; boundary=%[1]s\r\n\r\n--%[1]s\r\nContent-Type: text/plain\r\n\r\n%[3]s\r\n--%[1]s--\r\n", boundary, time.Now().Format(time.RFC1123Z), text)
	return fmt.Sprintf(`{"raw":%q}`, base64.URLEncoding.EncodeToString([]byte(mail)))
}

func soapWith(messageID, amount int) string {
	return fmt.Sprintf(`<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope" xmlns:a="http://www.w3.org/2005/08/addressing">`+
		`<s:Header><a:MessageID>urn:uuid:%s</a:MessageID></s:Header><s:Body><Pay><Account>4000</Account><Amount>%d</Amount></Pay></s:Body></s:Envelope>`, stripeUUID(messageID), amount)
}

func TestInARunTheSameValuesAreStoppedAndOtherValuesAreSent(t *testing.T) {
	t.Parallel()
	api, s := startMatchOnly(t, testbed.Created)
	sentAt := func(ago time.Duration) string { return time.Now().Add(-ago).Format(time.RFC3339) }
	for name, c := range map[string]struct{ contentType, first, retry, other string }{
		"spelling": {"application/json", `{"to":"a1","amount":"222.00"}`, `{"to":"a1","amount":"$222.00"}`, `{"to":"a1","amount":"$22.00"}`},
		"key": {
			"application/json", `{"amount":5,"idempotency_key":"` + stripeUUID(1) + `"}`, `{"amount":5,"idempotency_key":"` + stripeUUID(2) + `"}`,
			`{"amount":6,"idempotency_key":"` + stripeUUID(3) + `"}`,
		},
		"nonce": {"application/x-www-form-urlencoded", "amount=5&nonce=k3Jd82Lq0z", "amount=5&nonce=Pw71mXa9Rt", "amount=50&nonce=Xw71mXa9Rq"},
		"time": {
			"application/json", `{"amount":5,"sent_at":"` + sentAt(3*time.Second) + `"}`, `{"amount":5,"sent_at":"` + sentAt(0) + `"}`, `{"amount":5,"sent_at":"` + sentAt(72*time.Hour) + `"}`,
		},
		"mail": {"application/json", mailWith("b1f09c44e7", "It has shipped."), mailWith("77ac01d2be", "It has shipped."), mailWith("93be55a0c1", "It was cancelled.")},
		"soap": {"application/soap+xml", soapWith(1, 40), soapWith(2, 40), soapWith(3, 41)},
	} {
		t.Run(name, func(t *testing.T) {
			post := func(body string) testbed.Answer {
				return s.Call("POST", "/api/"+name, body, "Sidecar-Run", "r", "Content-Type", c.contentType)
			}
			first := post(c.first).Is(t, 201, "executed")
			if retry := post(c.retry).IsProblem(t, 409, "possible-duplicate"); retry.Effect() != first.Effect() || retry.Header.Get("Sidecar-Code") != "possible-duplicate" {
				t.Errorf("the refusal is %+v, want it to name effect %s", retry, first.Effect())
			}
			post(c.other).Is(t, 201, "executed")
			sawCount(t, api, "POST /"+name, 2)
		})
	}
}

func TestOutsideARunAnsweredCallsUnderTwoKeysAreTwoEffects(t *testing.T) {
	t.Parallel()
	api, s := startMatchOnly(t, testbed.Created)
	for _, key := range []string{"order-1", "order-2", stripeUUID(1), stripeUUID(2)} {
		s.Call("POST", "/api/orders", `{"sku":"A"}`, "Idempotency-Key", key).Is(t, 201, "executed")
	}
	sawCount(t, api, "POST", 4)
}

func TestOutsideARunARetryUnderANewUUIDIsStoppedIfTheAnswerWasLost(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	api, s := startMatchOnly(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if r.URL.Path == "/lost" {
			testbed.Drop(w, r, n)
		}
		select {
		case <-release:
		case <-r.Context().Done():
		}
		testbed.Created(w, r, n)
	})
	post := func(ctx context.Context, path string, key int) testbed.Answer {
		return testbed.Send(ctx, nil, "POST", s.URL("/api"+path), `{"sku":"A"}`, "Idempotency-Key", stripeUUID(key))
	}
	post(t.Context(), "/lost", 1).IsProblem(t, 502, "outcome-unknown")
	post(t.Context(), "/lost", 2).IsProblem(t, 409, "outcome-unknown")

	impatient, hangUp := context.WithCancel(t.Context())
	var calls sync.WaitGroup
	calls.Go(func() { post(impatient, "/slow", 3) })
	testbed.Eventually(t, "the first call arrives", func() bool { return len(api.Seen("POST /slow")) == 1 })
	hangUp()
	calls.Wait()
	var during testbed.Answer
	calls.Go(func() { during = post(t.Context(), "/slow", 4) })
	time.Sleep(100 * time.Millisecond) // the result is the same if the retry comes only after the answer
	close(release)
	calls.Wait()
	during.IsProblem(t, 409, "possible-duplicate")
	s.Crash()
	post(t.Context(), "/slow", 5).IsProblem(t, 409, "possible-duplicate")
	api.Saw(t, "POST /lost", "POST /slow")
}

func TestOutsideARunStripeRefusesAnEqualPaymentUnlessItsAnswerWasLost(t *testing.T) {
	t.Parallel()
	stripe := newStripeStandIn(t, "", "lose")
	s := stripe.start(t, "")
	first := postToStripe(s, "/v1/charges", "amount=1", "", stripeUUID(1)).Is(t, 200, "executed")
	postToStripe(s, "/v1/charges", "amount=1", "", stripeUUID(1)).Is(t, 200, "replayed")
	postToStripe(s, "/v1/charges", "amount=1", "", stripeUUID(2)).IsProblem(t, 409, "possible-duplicate")
	postToStripe(s, "/v1/charges", "amount=2", "", stripeUUID(3)).IsProblem(t, 502, "outcome-unknown")
	if retry := postToStripe(s, "/v1/charges", "amount=2", "", stripeUUID(4)); retry.Status != 200 {
		t.Fatalf("the retry of a lost payment got %+v", retry)
	}
	stripe.has(t, "charges", "succeeded", "succeeded")
	s.Call("POST", "/stripe/v1/charges", "amount=1", "Authorization", "Bearer sk_test_1", "Content-Type", "application/x-www-form-urlencoded",
		"Idempotency-Key", stripeUUID(5), "Sidecar-Repeat", first.Effect()).Is(t, 200, "executed")
	stripe.has(t, "charges", "succeeded", "succeeded", "succeeded")
}

func TestStripeComparesCallsUnderMadeUpAndChosenKeys(t *testing.T) {
	t.Parallel()
	stripe := newStripeStandIn(t)
	s := stripe.start(t, "")
	postToStripe(s, "/v1/charges", "amount=1", "r", stripeUUID(1)).Is(t, 200, "executed")
	postToStripe(s, "/v1/charges", "amount=1", "r", "order-1").IsProblem(t, 409, "possible-duplicate")
	stripe.has(t, "charges", "succeeded")

	s = stripe.start(t, "routes: [{name: stripe.charge, key: [request.body.description]}]")
	postToStripe(s, "/v1/charges", "amount=1&description=a", "r", stripeUUID(2)).Is(t, 200, "executed")
	postToStripe(s, "/v1/charges", "amount=2&description=a", "r", stripeUUID(3)).IsProblem(t, 422, "key-reused")
}

func TestRestartedCodeIsNotRefusedItsLaterCalls(t *testing.T) {
	t.Parallel()
	api, s := startMatchOnly(t, testbed.Created)
	products := []string{"kettle", "toaster", "blender", "mixer", "grill", "juicer", "scale", "fryer", "oven", "fridge"}
	announce := func(attempt string, count, replays int) {
		for i, product := range products[:count] {
			outcome := map[bool]string{true: "replayed", false: "executed"}[i < replays]
			s.Call("POST", "/api/messages", `{"channel":"C1","text":"Good news: the `+product+` is back in stock."}`, inAttempt(attempt)...).Is(t, 201, outcome)
		}
	}
	otherSteps := func(attempt, outcome string) {
		for _, step := range [][3]string{{"POST", "/charges", `{"amount":5}`}, {"POST", "/charges", `{"amount":30}`}, {"PATCH", "/orders/1", `{"status":"shipped"}`}, {"PATCH", "/orders/1", `{"status":"delivered"}`}} {
			s.Call(step[0], "/api"+step[1], step[2], inAttempt(attempt)...).Is(t, 201, outcome)
		}
	}
	otherSteps("first", "executed")
	announce("first", 5, 0)
	s.Crash()
	otherSteps("second", "replayed")
	announce("second", 10, 5)
	sawCount(t, api, "POST /messages", 10)
	sawCount(t, api, "", 14)
}

func TestTwelveRewordedCallsAtOnceMakeOneEffect(t *testing.T) {
	t.Parallel()
	api, s := startMatchOnly(t, testbed.Created)
	notes := []string{"Item arrived damaged", "The item arrived damaged.", "Damaged on arrival", "Customer reports damage in transit"}
	var calls sync.WaitGroup
	for i := range 12 {
		body := fmt.Sprintf(`{"order":"o_1","amount":%s,"note":%q}`, []string{`5`, `"5.00"`, `"5"`}[i%3], notes[i%4])
		calls.Go(func() {
			if a := s.Call("POST", "/api/refunds", body, inAttempt(fmt.Sprint(i))...); a.Outcome() != "executed" && a.Code() != "possible-duplicate" {
				t.Errorf("a call got %+v", a)
			}
		})
	}
	calls.Wait()
	api.Saw(t, "POST /refunds")
}

func TestWhatWasDeletedIsMadeAgainWhetherOrNotARouteGuardsTheDelete(t *testing.T) {
	t.Parallel()
	for _, deleteRoute := range []string{"", `  - {name: delete, match: "DELETE /{path...}"}`} {
		api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
			if r.Header.Get("X-Request-Id") == "refuse" {
				testbed.Reply(w, http.StatusForbidden, `{}`)
				return
			}
			testbed.Created(w, r, n)
		})
		s := testbed.Start(t, api.Config(matchOnlyRoutes+deleteRoute))
		create := func(outcome string) string {
			return s.Call("POST", "/api/things", `{"name":"a"}`).Is(t, 201, outcome).Body
		}
		made := create("executed")
		s.Call("DELETE", "/api/things/1", "", "X-Request-Id", "refuse")
		create("replayed")
		s.Call("DELETE", "/api/things/1", "")
		s.Crash()
		if again := create("executed"); again == made || create("replayed") != again {
			t.Errorf("the thing %s was made again as %s", made, again)
		}
		sawCount(t, api, "POST", 2)
	}
}

func TestALampEndsOnByPatchAndTheThirdPostIsRefused(t *testing.T) {
	t.Parallel()
	api, s := startMatchOnly(t, testbed.Created)
	for _, on := range []string{"true", "false", "true"} {
		s.Call("PATCH", "/api/lamp", `{"on":`+on+`}`).Is(t, 201, "executed")
	}
	s.Call("POST", "/api/lamp", `{"on":true}`).Is(t, 201, "executed")
	s.Call("POST", "/api/lamp", `{"on":false}`).Is(t, 201, "executed")
	s.Call("POST", "/api/lamp", `{"on":true}`).IsProblem(t, 409, "possible-duplicate")
	api.Saw(t, slices.Concat(slices.Repeat([]string{"PATCH /lamp"}, 3), slices.Repeat([]string{"POST /lamp"}, 2))...)
}

func TestAReplayToAChangedCallNamesTheFieldsThatWereNotSent(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config("routes: [{name: user, match: POST /users, key: [request.body.name], on_change: replay}]"))
	for _, c := range [][3]string{
		{`{"name":"ada","password":"first-Pw-8841"}`, "executed", ""}, {`{"name":"ada","password":"first-Pw-8841"}`, "replayed", ""},
		{`{"name":"ada","password":"other-Pw-1290","é, x":1}`, "replayed", "body.password, body.%C3%A9%2C%20x"},
	} {
		if got := s.Call("POST", "/api/users", c[0]).Is(t, 201, c[1]).Header.Get("Sidecar-Differences"); got != c[2] {
			t.Errorf("%s got the differences %q, want %q", c[0], got, c[2])
		}
	}
}

func TestALargeMailIsComparedByItsContent(t *testing.T) {
	t.Parallel()
	api, s := startMatchOnly(t, testbed.Created)
	text := strings.Repeat("A line of a long report.\r\n", 100_000)
	s.Call("POST", "/api/mails", mailWith("b1f09c44e7", text), inAttempt("a")...).Is(t, 201, "executed")
	s.Call("POST", "/api/mails", mailWith("77ac01d2be", text), inAttempt("b")...).IsProblem(t, 409, "possible-duplicate")
	s.Call("POST", "/api/mails", mailWith("93be55a0c1", text+"One more."), inAttempt("c")...).Is(t, 201, "executed")
	sawCount(t, api, "POST", 2)
}

func TestAMalformedPositionIsRefusedByName(t *testing.T) {
	t.Parallel()
	api, s := startMatchOnly(t, testbed.Created)
	for _, name := range []string{"Sidecar-Scope", "Sidecar-Attempt", "Sidecar-Invocation", "Sidecar-Repeat"} {
		bad := [][]string{{name, ""}, {name, "%ff"}, {name, strings.Repeat("x", 1025)}, {name, "a", name, "b"}}
		if name == "Sidecar-Repeat" {
			bad = append(bad, []string{name, "true"})
		}
		for _, headers := range bad {
			if a := s.Call("POST", "/api/orders", `{}`, headers...).IsProblem(t, 400, "bad-request"); !strings.Contains(a.Body, name) {
				t.Errorf("%.80q got %s, which does not name the header", headers, a.Body)
			}
		}
	}
	api.Saw(t)
}

func TestATurnIsCountedOnceAndOutlastsACrash(t *testing.T) {
	t.Parallel()
	_, s := startMatchOnly(t, testbed.Created)
	turn := func(method, body, want string) {
		t.Helper()
		if got := s.Call(method, "/_sidecar/runs/r/turn", body).Is(t, 200, "").Body; strings.TrimSpace(got) != want {
			t.Errorf("%s %s gave %s, want %s", method, body, got, want)
		}
	}
	turn("POST", `{"ended":0}`, `{"turn":0}`)
	s.Call("POST", "/api/orders", `{}`, inAttempt("a")...)
	turn("POST", `{"ended":0}`, `{"turn":1}`)
	turn("POST", `{"ended":0}`, `{"turn":1}`)
	s.Call("POST", "/_sidecar/runs/r/turn", `{}`).IsProblem(t, 400, "bad-request")
	s.Crash()
	turn("GET", "", `{"turn":1}`)
}
