package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestProfilesAreListedAndAllTheirRoutesAreTested(t *testing.T) {
	t.Parallel()
	s := testbed.New(t, "")
	list, err := s.Command("profiles")
	if err != nil {
		t.Fatal(list, err)
	}
	for _, name := range strings.Fields("aws gitea github paypal resend sendgrid slack slack-webhook stripe twilio") {
		if !strings.Contains(list, "\n"+name+" ") {
			t.Errorf("%s is not in the list:\n%s", name, list)
		}
		cfg, err := config.Parse("sidecar.yaml", fmt.Appendf(nil, "upstreams: {%[1]s: {profile: %[1]s, url: 'http://127.0.0.1:1'}}", name))
		if err != nil {
			t.Fatal(err)
		}
		for _, route := range cfg.Routes {
			callOf(t, route.Name.Value)
		}
	}
	if out, err := s.Command("profiles", "../load"); err == nil || !strings.Contains(out, "the profiles are: aws, ") {
		t.Errorf("an unknown profile gave %q (error: %v)", out, err)
	}
}

func TestProfileRoutesSendARetryOnceAndAnotherCallToo(t *testing.T) {
	eachCase(t, vendorCalls(), startVendor, vendorCall.name, func(t *testing.T, v *vendor, c vendorCall) {
		a := v.open(inTurn(says(400, `{}`), c.made))
		a.post(c).Is(t, 400, "rejected")
		a.post(c).Is(t, c.made.status, "executed")
		if effects := a.Run(a.token).Effects; effects[0].Route != c.route {
			t.Fatalf("the call went by the route %s", effects[0].Route)
		}
		if slices.Contains([]string{
			"stripe.confirm", "stripe.capture", "stripe.capture-charge", "stripe.blank-customer", "stripe.v2-update",
			"slack.stream.blank", "slack.stream-append", "gitea.team-member",
		}, c.route) {
			a.post(c).Is(t, c.made.status, "executed") // to repeat these can be meant
			a.sent(t, c, 3)
			return
		}
		if got := a.post(c).Is(t, c.made.status, "replayed"); got.Body != c.made.body {
			t.Errorf("the replay is %s", got.Body)
		}
		a.post(c, "Authorization", "Bearer xoxb-other").IsProblem(t, 409, "credentials-changed")
		a.sent(t, c, 2)

		other := c.another()
		if i := slices.Index(c.headers, "order-{token}"); i >= 0 {
			a.post(other).IsProblem(t, 422, "key-reused")
			other.headers = []string{c.headers[i-1], "another-{token}"}
		}
		a.post(other).Is(t, c.made.status, "executed")
		if got := len(a.requests("")); got != 3 {
			t.Errorf("the vendor got %d requests, want 3", got)
		}
	})
}

func TestProfilesKeepAccountsAndActionsApart(t *testing.T) {
	type row struct{ route, header, value string }
	eachCase(t, []row{
		{"stripe.charge", "Stripe-Account", "acct_2"},
		{"stripe.charge", "Stripe-Context", "acct_2"},
		{"stripe.charge", "Sidecar-Step", "again"},
		{"gitea.comment", "Sudo", "someone"},
		{"sendgrid.mail", "On-Behalf-Of", "subuser"},
		{"aws.sqs", "X-Amz-Target", "AmazonSQS.SendMessageBatch"},
	}, startVendor, func(r row) string { return r.route + " " + r.header }, func(t *testing.T, v *vendor, r row) {
		c := callOf(t, r.route)
		a := v.open(inTurn(c.made))
		a.post(c).Is(t, c.made.status, "executed")
		a.post(c, r.header, r.value).Is(t, c.made.status, "executed")
		a.sent(t, c, 2)
	})
}

func TestProfilesPassReadsAndEditsThrough(t *testing.T) {
	target := func(name string) []string { return []string{"X-Amz-Target", name} }
	eachCase(t, []vendorCall{
		{route: "stripe.preview", path: "/v1/invoices/create_preview", body: "customer=cus_1"},
		{route: "stripe.update", path: "/v1/customers/cus_1", body: "name=A"},
		{route: "github.graphql", path: "/graphql", body: `{"query":"{viewer{login}}"}`},
		{route: "github.review of the newest commit", path: "/repos/o/r/pulls/7/reviews", body: `{"event":"APPROVE"}`},
		{route: "github.issue into a pull request", path: "/repos/o/r/pulls", body: `{"issue":3}`},
		{route: "gitea.markdown", path: "/api/v1/markdown", body: `{"Text":"a"}`},
		{route: "slack.history", path: "/conversations.history", body: "channel=C1"},
		{route: "slack.update", path: "/chat.update", body: `{"channel":"C1","ts":"5.1"}`},
		{route: "sendgrid.search", path: "/v3/marketing/contacts/search", body: `{"query":"a"}`},
		{route: "twilio.hang up", path: "/2010-04-01/Accounts/AC1/Calls/CA1.json", body: "Status=completed"},
		{route: "twilio.update a number", path: "/2010-04-01/Accounts/AC1/IncomingPhoneNumbers/PN1.json", body: "FriendlyName=A"},
		{route: "slack.upload url", path: "/files.getUploadURLExternal", body: "filename=a&length=1"},
		{route: "paypal.token", path: "/v1/oauth2/token", body: "grant_type=client_credentials"},
		{route: "paypal.order with no key", path: "/v2/checkout/orders", body: `{"intent":"CAPTURE"}`},
		{route: "aws.receive", path: "/", body: `{"QueueUrl":"q","Action":"Publish"}`, headers: target("AmazonSQS.ReceiveMessage")},
		{route: "aws.unreadable", path: "/", body: `{"a":1,"a":2}`, headers: target("DynamoDB_20120810.Query")},
		{route: "aws.receive by form", path: "/1/queue", body: "Action=ReceiveMessage"},
		{route: "aws.no body", path: "/", headers: []string{"Content-Type", "application/x-www-form-urlencoded"}},
	}, startVendor, vendorCall.name, func(t *testing.T, v *vendor, c vendorCall) {
		a := v.open(inTurn(says(200, `{}`)))
		a.post(c).Is(t, 200, "")
		a.post(c).Is(t, 200, "")
		if got := a.requests(""); len(got) != 2 || got[1].Body != c.body {
			t.Errorf("the vendor got %+v, want the call twice and unchanged", got)
		}
	})
}

func TestProfilesClassFailures(t *testing.T) {
	type row struct {
		route string
		reply vendorReply
		want  string
	}
	eachCase(t, []row{
		{"stripe.charge", says(402, `{"error":{"type":"card_error"}}`), "rejected"},
		{"stripe.charge", says(503, `{}`, "Retry-After", "1"), "unknown"},
		{"stripe.charge", says(200, `{}`), "unknown"},
		{"github.issue", says(403, `{}`, "Retry-After", "60"), "rejected"},
		{"github.review-comment", says(502, `<html>`), "unknown"},
		{"gitea.issue", says(412, `{}`), "unknown"},
		{"slack.message", says(200, `{"ok":false,"error":"channel_not_found"}`), "rejected"},
		{"slack.message", says(429, `slow down`), "rejected"},
		{"slack.message", says(200, `{"ok":false,"error":"internal_error"}`), "unknown"},
		{"slack.message", says(200, `{"ok":false,"error":"fatal_error"}`), "unknown"},
		{"slack.message", says(200, `<html>`), "unknown"},
		{"resend.email", says(409, `{"name":"invalid_idempotent_request"}`), "rejected"},
		{"resend.email", says(409, `{"name":"concurrent_idempotent_requests"}`), "unknown"},
		{"sendgrid.mail", says(500, `{}`), "unknown"},
		{"twilio.message", says(429, `{"code":20429}`), "rejected"},
		{"twilio.message", says(200, `<html>`), "unknown"},
		{"paypal.capture-order", says(422, `{"details":[{"issue":"INSTRUMENT_DECLINED"}]}`), "rejected"},
		{"paypal.refund", says(409, `{"details":[{"issue":"PREVIOUS_REQUEST_IN_PROGRESS"}]}`), "unknown"},
		{"aws.sqs", says(200, `{"Successful":[],"Failed":[{"Id":"a"}]}`), "rejected"},
		{"aws.sqs", says(200, `{"Successful":[{"Id":"b"}],"Failed":[{"Id":"a"}]}`), "executed"},
		{"github.deployment", says(202, `{"message":"Auto-merged main into topic on deployment."}`), "rejected"},
		{"stripe.payment-intent", says(402, `{"error":{"type":"card_error"}}`), "rejected"},
		{"slack-webhook.message", says(500, `rollup_error`), "unknown"},
		{"aws.ses-bulk", says(200, `{"BulkEmailEntryResults":[{"Status":"ACCOUNT_THROTTLED"}]}`), "rejected"},
		{"aws.ses-bulk", says(200, `{"BulkEmailEntryResults":[{"Status":"FAILED"},{"Status":"SUCCESS"}]}`), "executed"},
		{"aws.ses-bulk-form", says(200, `<SendBulkTemplatedEmailResult><Status>Failed</Status><Error>no</Error></SendBulkTemplatedEmailResult>`), "rejected"},
		{"aws.sqs", says(500, `{}`), "unknown"},
		{"aws.eventbridge", says(200, `{"FailedEntryCount":1,"Entries":[{"ErrorCode":"ThrottlingException"}]}`), "rejected"},
		{"aws.form", says(200, `<Failed><member><SenderFault>true</SenderFault></member></Failed>`), "rejected"},
	}, startVendor, func(r row) string { return fmt.Sprint(r.route, " ", r.reply.status, " ", r.want) }, func(t *testing.T, v *vendor, r row) {
		c := callOf(t, r.route)
		a := v.open(inTurn(r.reply))
		a.post(c).Is(t, r.reply.status, r.want)
		retry := a.post(c)
		switch {
		case r.want == "rejected":
			a.sent(t, c, 2)
		case r.want == "executed":
			retry.Is(t, r.reply.status, "replayed")
		case slices.Contains([]string{"stripe", "resend", "paypal"}, v.profile): // they have keys
			retry.IsProblem(t, 409, "outcome-unknown")
			a.sent(t, c, 2)
		default:
			retry.IsProblem(t, 409, "outcome-unknown")
			a.sent(t, c, 1)
		}
	})
}

func TestProfilesResendALostCallUnderItsFirstKey(t *testing.T) {
	type row struct{ route, header string }
	eachCase(t, []row{
		{"stripe.charge", "Idempotency-Key"}, {"stripe.charge.keyed", "Idempotency-Key"}, {"stripe.capture-part", "Idempotency-Key"},
		{"stripe.invoice-pay", "Idempotency-Key"}, {"stripe.charge-refund", "Idempotency-Key"}, {"stripe.meter-event", "Idempotency-Key"},
		{"stripe.v2-create", "Idempotency-Key"}, {"stripe.v2-update", "Idempotency-Key"},
		{"paypal.subscription", "PayPal-Request-Id"}, {"paypal.subscription-capture", "PayPal-Request-Id"},
		{"resend.email", "Idempotency-Key"}, {"resend.batch", "Idempotency-Key"},
		{"paypal.order", "PayPal-Request-Id"}, {"paypal.capture-order", "PayPal-Request-Id"}, {"paypal.payout", "PayPal-Request-Id"},
	}, startVendor, func(r row) string { return r.route }, func(t *testing.T, v *vendor, r row) {
		c := callOf(t, r.route)
		a := v.open(inTurn(vendorReply{}, c.made))
		a.post(c).IsProblem(t, 502, "outcome-unknown")
		a.post(c).Is(t, c.made.status, "executed")
		sameKey(t, a.requests("POST"), r.header)
	})
}

func TestSlackProfileMarksOnlyWhatItCanLookUp(t *testing.T) {
	t.Parallel()
	v := startVendor(t, "slack")
	for body, token := range map[string]string{
		`{"channel":"C1","metadata":{"event_type":"own"}}`: "xoxb-{token}",
		`{"channel":"C1"}`:      "xoxp-{token}",
		`{"channel":"U1"}`:      "xoxb-{token}",
		`{"channel":null}`:      "xoxb-{token}",
		`{"text":"no channel"}`: "xoxb-{token}",
		``:                      "xoxb-{token}",
	} {
		c := callOf(t, "slack.message")
		c.body = body
		a := v.open(inTurn(c.made))
		a.post(c, "Authorization", "Bearer "+token).Is(t, 200, "executed")
		if got := a.requests("")[0].Body; got != body {
			t.Errorf("%s went out as %s", body, got)
		}
	}
}

// A key of an SDK's shape may be a stored one after all, so Stripe must still get it.
func TestStripeProfileLooksPastMadeUpKeysAndForwardsThem(t *testing.T) {
	t.Parallel()
	v, c := startVendor(t, "stripe"), callOf(t, "stripe.charge")
	for _, key := range []string{"{uuid}", "stripe-node-retry-{uuid}", "1767225600000000000_a-B_c9"} {
		a := v.open(inTurn(c.made))
		key = strings.Replace(key, "{uuid}", "0b7c3d52-91fe-4a60-8c1d-5e2f7a9b4c36", 1)
		a.post(c, "Idempotency-Key", key).Is(t, 200, "executed")
		a.post(c).Is(t, 200, "replayed")
		a.post(c, "Idempotency-Key", "").Is(t, 200, "replayed")
		if got := a.requests(""); len(got) != 1 || got[0].Header.Get("Idempotency-Key") != key {
			t.Errorf("Stripe got %+v, want one request with the key %s", got, key)
		}
	}
}
