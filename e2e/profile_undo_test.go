package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

type undoCase struct {
	route, name string
	// replies answer the undo's requests in turn, and want lists those with their bodies.
	replies []vendorReply
	want    []string
	// end is undone, stuck, or listed: the run is undone, with the effect in not_undone.
	end string
}

func undoCases() []undoCase {
	var cases []undoCase
	add := func(route, name, end string, exchanges ...any) {
		c := undoCase{route: route, name: name, end: end}
		for pair := range slices.Chunk(exchanges, 2) {
			reply, ok := pair[1].(vendorReply)
			if !ok {
				reply = says(200, pair[1].(string))
			}
			c.want, c.replies = append(c.want, pair[0].(string)), append(c.replies, reply)
		}
		cases = append(cases, c)
	}
	for _, route := range strings.Fields(`stripe.refund stripe.transfer stripe.payout stripe.subscription stripe.customer stripe.confirm stripe.capture
		github.review slack.ephemeral-message resend.email resend.batch sendgrid.mail twilio.message twilio.call paypal.refund paypal.payout aws.sqs`) {
		add(route, "has no undo", "listed")
	}

	const charge, paid, refund = "GET /v1/charges/o_1", `{"status":"succeeded","refunded":false,"transfer_data":null}`, "POST /v1/refunds charge=o_1"
	add("stripe.charge", "paid", "undone", charge, paid, refund, `{"status":"succeeded"}`)
	add("stripe.charge.keyed", "paid", "undone", charge, paid, refund, `{"status":"pending"}`)
	add("stripe.charge", "refund lost", "undone", charge, paid, refund, vendorReply{}, refund, `{"status":"succeeded"}`)
	add("stripe.charge", "refunded meanwhile", "undone", charge, paid, refund, says(400, `{"error":{"code":"charge_already_refunded"}}`))
	add("stripe.charge", "refunded", "undone", charge, `{"status":"succeeded","refunded":true}`)
	add("stripe.charge", "refund failed", "stuck", charge, paid, refund, `{"status":"failed"}`)
	add("stripe.charge", "disputed", "stuck", charge, paid, refund, says(400, `{"error":{"code":"charge_disputed"}}`))
	add("stripe.charge", "passed on", "stuck", charge, `{"status":"succeeded","refunded":false,"transfer_data":{"destination":"acct_2"}}`)
	add("stripe.charge", "not found", "stuck", charge, says(404, `{"error":{}}`))
	const intent = "GET /v1/payment_intents/o_1"
	add("stripe.payment-intent", "paid", "undone", intent, paid, "POST /v1/refunds payment_intent=o_1", `{"status":"succeeded"}`)
	add("stripe.payment-intent", "held", "undone", intent, `{"status":"requires_capture"}`, "POST /v1/payment_intents/o_1/cancel", `{}`)
	add("stripe.payment-intent", "cancelled", "undone", intent, `{"status":"canceled"}`)
	add("stripe.invoice-item", "pending", "undone", "DELETE /v1/invoiceitems/o_1", `{}`)

	const open, gone = `{"state":"open","merged":false}`, ""
	add("github.issue", "open", "undone", "GET /repos/o/r/issues/4", open, `PATCH /repos/o/r/issues/4 {"state":"closed","state_reason":"not_planned"}`, `{}`)
	add("github.issue", "deleted", "undone", "GET /repos/o/r/issues/4", says(410, `{}`))
	add("gitea.issue", "open", "undone", "GET /api/v1/repos/o/r/issues/4", open, `PATCH /api/v1/repos/o/r/issues/4 {"state":"closed"}`, `{}`)
	for profile, repo := range map[string]string{"github": " /repos/o/r", "gitea": " /api/v1/repos/o/r"} {
		add(profile+".issue", "closed", "undone", "GET"+repo+"/issues/4", `{"state":"closed"}`)
		add(profile+".issue", "no access", "stuck", "GET"+repo+"/issues/4", says(404, `{}`))
		add(profile+".comment", "there", "undone", "DELETE"+repo+"/issues/comments/31", says(204, gone))
		add(profile+".pull", "open", "undone", "GET"+repo+"/pulls/4", open, "PATCH"+repo+`/pulls/4 {"state":"closed"}`, `{}`)
		add(profile+".pull", "merged", "stuck", "GET"+repo+"/pulls/4", `{"state":"closed","merged":true}`)
	}
	const reviewComment = "DELETE /repos/o/r/pulls/comments/31"
	add("github.review-comment", "rate limit", "undone", reviewComment, says(403, `{}`, "Retry-After", "0"), reviewComment, says(204, gone))
	add("github.review-reply", "forbidden", "stuck", reviewComment, says(403, `{}`))

	const remove, ok = "POST /chat.delete channel=C1&ts=5.1", `{"ok":true}`
	add("slack.message", "there", "undone", remove, ok)
	add("slack.message.marked", "gone", "undone", remove, `{"ok":false,"error":"message_not_found"}`)
	add("slack.message.marked", "a passing error", "undone", remove, `{"ok":false,"error":"internal_error"}`, remove, ok)
	add("slack.message.marked", "forbidden", "stuck", remove, `{"ok":false,"error":"cant_delete_message"}`)
	add("slack.message.marked-reply", "with the token in the body", "undone", remove+"&token=xoxb-{token}", ok)
	const unschedule = "POST /chat.deleteScheduledMessage channel=C1&scheduled_message_id=Q1"
	add("slack.scheduled-message", "waiting", "undone", unschedule, ok)
	add("slack.scheduled-message", "posted", "stuck", unschedule, `{"ok":false,"error":"invalid_scheduled_message_id"}`)

	add("resend.email.scheduled", "waiting", "undone", "POST /emails/o_1/cancel", `{}`)
	add("resend.email.scheduled", "sent", "stuck", "POST /emails/o_1/cancel", says(422, `{}`))
	const message = " /2010-04-01/Accounts/AC1/Messages/SM1.json"
	add("twilio.message.scheduled", "waiting", "undone", "GET"+message, `{"status":"scheduled"}`, "POST"+message+" Status=canceled", `{}`)
	add("twilio.message.scheduled", "sent", "stuck", "GET"+message, `{"status":"delivered"}`)

	const order, giveBack, completed = "GET /v2/checkout/orders/O1", "POST /v2/payments/captures/C1/refund {}", `{"status":"COMPLETED"}`
	const captured, held = `{"payments":{"captures":[{"id":"C1","status":"COMPLETED"}]}}`, `"authorizations":[{"id":"A1","status":"CREATED"}]`
	units := func(intent, units string) string {
		return `{"intent":"` + intent + `","purchase_units":[` + units + `]}`
	}
	add("paypal.order", "paid at once", "undone", order, units("CAPTURE", captured), giveBack, completed)
	add("paypal.order", "unpaid", "undone", order, units("CAPTURE", `{}`))
	add("paypal.order", "paid by another call", "stuck", order, units("CAPTURE", captured))
	add("paypal.capture-order", "refund lost", "undone", order, units("CAPTURE", captured), giveBack, vendorReply{}, giveBack, completed)
	add("paypal.capture-order", "refunded", "undone", order, units("CAPTURE", strings.Replace(captured, "COMPLETED", "REFUNDED", 1)))
	add("paypal.capture-order", "two payees", "stuck", order, units("CAPTURE", captured+","+captured))
	add("paypal.capture-order", "with a fee", "stuck", order, units("CAPTURE", `{"payment_instruction":{"platform_fees":[{}]},`+captured[1:]))
	add("paypal.authorize-order", "held", "undone", order, units("AUTHORIZE", `{"payments":{`+held+`}}`), "POST /v2/payments/authorizations/A1/void", says(204, gone))
	add("paypal.authorize-order", "captured by another call", "stuck", order, units("AUTHORIZE", captured))
	add("paypal.capture", "paid", "undone", "GET /v2/payments/captures/C1", completed, giveBack, says(201, completed))
	add("paypal.capture", "refunded meanwhile", "undone", "GET /v2/payments/captures/C1", completed, giveBack, says(422, `{"details":[{"issue":"CAPTURE_FULLY_REFUNDED"}]}`))
	add("paypal.capture", "declined", "undone", "GET /v2/payments/captures/C1", `{"status":"DECLINED"}`)

	inProgress := says(409, `{"error":{"code":"idempotency_key_in_use"},"details":[{"issue":"PREVIOUS_REQUEST_IN_PROGRESS"}]}`)
	add("stripe.charge", "refund in progress", "undone", charge, paid, refund, vendorReply{}, refund, inProgress, refund, `{"status":"succeeded"}`)
	add("paypal.capture-order", "refund in progress", "undone", order, units("CAPTURE", captured), giveBack, vendorReply{}, giveBack, inProgress, giveBack, completed)
	add("paypal.capture", "refund in progress", "undone", "GET /v2/payments/captures/C1", completed, giveBack, vendorReply{}, giveBack, inProgress, giveBack, completed)

	const session = "GET /v1/checkout/sessions/o_1"
	add("stripe.checkout-session", "open", "undone", session, `{"status":"open"}`, "POST /v1/checkout/sessions/o_1/expire", `{}`)
	add("stripe.checkout-session", "completed", "stuck", session, `{"status":"complete"}`)
	add("slack.me-message", "there", "undone", remove, ok)
	add("slack.stream", "there", "undone", remove, ok)
	add("slack.stream.blank", "there", "undone", remove, ok)
	add("slack.canvas", "there", "undone", "POST /canvases.delete canvas_id=F1", ok)
	add("slack.canvas", "no access", "stuck", "POST /canvases.delete canvas_id=F1", `{"ok":false,"error":"canvas_not_found"}`)
	add("gitea.label", "no access", "stuck", "DELETE /api/v1/repos/o/r/labels/31", says(404, `{}`))
	for _, route := range strings.Fields("stripe.invoice stripe.v2-create paypal.subscription github.release gitea.repository slack.file twilio.number") {
		add(route, "has no undo", "listed")
	}

	limited := says(403, `{"message":"API rate limit exceeded"}`, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "1")
	add("github.comment", "primary rate limit", "undone", "DELETE /repos/o/r/issues/comments/31", limited, "DELETE /repos/o/r/issues/comments/31", says(204, gone))
	add("github.issue", "read is rate limited", "undone", "GET /repos/o/r/issues/4", limited, "GET /repos/o/r/issues/4", `{"state":"closed"}`)
	add("github.issue", "read is forbidden", "stuck", "GET /repos/o/r/issues/4", says(403, `{}`, "X-RateLimit-Remaining", "9"))
	for route, requests := range map[string][2]string{
		"github.comment":         {"DELETE /repos/o/r/issues/comments/31", "GET /repos/o/r/issues/7/comments?per_page=100&since={time}"},
		"github.review-comment":  {reviewComment, "GET /repos/o/r/pulls/7/comments?per_page=100&since={time}"},
		"github.commit-comment":  {"DELETE /repos/o/r/comments/31", "GET /repos/o/r/commits/abc7/comments?per_page=100"},
		"gitea.comment":          {"DELETE /api/v1/repos/o/r/issues/comments/31", "GET /api/v1/repos/o/r/issues/7/comments?since={time}"},
		"gitea.issue-attachment": {"DELETE /api/v1/repos/o/r/issues/4/assets/31", "GET /api/v1/repos/o/r/issues/4/assets"},
	} {
		notFound := says(404, `{"message":"Not Found"}`)
		add(route, "deleted by someone else", "undone", requests[0], notFound, requests[1], says(200, `[{"id":30}]`, "X-Total-Count", "1"))
		add(route, "access lost", "stuck", requests[0], notFound, requests[1], notFound)
		add(route, "write access lost", "stuck", requests[0], notFound, requests[1], says(200, `[{"id":31}]`, "X-Total-Count", "1"))
	}
	return cases
}

var sinceTime = regexp.MustCompile(`since=\S+`)

var refundMark = regexp.MustCompile(`&metadata%5Bsidecar_key%5D=[\w-]+$`)

func TestProfileUndos(t *testing.T) {
	eachCase(t, undoCases(), startVendor, func(r undoCase) string { return r.route + " " + r.name }, func(t *testing.T, v *vendor, r undoCase) {
		c := callOf(t, r.route)
		if r.route == "paypal.order" && r.name != "paid at once" {
			c.made.body = `{"id":"O1","status":"CREATED"}`
		}
		// These say whose account it is, so an undo must have them too.
		whose := map[string]string{"stripe": "Stripe-Account", "gitea": "Sudo", "paypal": "PayPal-Auth-Assertion"}[v.profile]
		if whose != "" {
			c.headers = append(c.headers, whose, "another")
		}
		a := v.open(inTurn(append([]vendorReply{c.made}, r.replies...)...))
		a.post(c).Is(t, c.made.status, "executed")
		run := a.Abort(a.token)
		end := run.State
		if end == "undone" && len(run.NotUndone) > 0 {
			end = "listed"
		}
		var got []string
		for _, s := range a.requests("")[1:] {
			got = append(got, strings.TrimSpace(sinceTime.ReplaceAllString(s.Line, "since={time}")+" "+strings.ReplaceAll(refundMark.ReplaceAllString(s.Body, ""), a.token, "{token}")))
			if whose != "" && s.Header.Get(whose) != "another" {
				t.Errorf("%s came without %s", s.Line, whose)
			}
		}
		if end != r.end || !slices.Equal(got, r.want) {
			t.Errorf("after %q the run is %+v, want it %s after %q", got, run, r.end, r.want)
		}
		keyHeader := map[string]string{"stripe": "Idempotency-Key", "paypal": "PayPal-Request-Id"}[v.profile]
		if r.name == "refund lost" {
			sameKey(t, a.requests("POST")[1:], keyHeader)
		}
		if sends := a.requests("POST"); r.name == "refund in progress" && len(sends) == 4 {
			sameKey(t, sends[1:3], keyHeader)
			sameKey(t, sends[2:], keyHeader)
		}
	})
}

func sameKey(t *testing.T, sends []testbed.Seen, header string) {
	t.Helper()
	if len(sends) != 2 || sends[0].Header.Get(header) == "" || sends[0].Header.Get(header) != sends[1].Header.Get(header) || sends[0].Body != sends[1].Body {
		t.Errorf("the vendor got %+v, want one request twice, with one %s", sends, header)
	}
}
