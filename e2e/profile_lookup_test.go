package e2e

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

type lookupCase struct {
	route, name string
	// In the listing, {mark} is the mark that the lost call went out with.
	listing vendorReply
	// want is the retry's outcome.
	want string
}

func lookupCases() []lookupCase {
	const mine, unedited = `"body":"Seen.\n\n<!-- effect {mark} -->"`, `"created_at":"a","updated_at":"a"`
	const slackMine = `{"ts":"5.1","bot_id":"B1","metadata":{"event_type":"sidecar_effect","event_payload":{"id":"{mark}"}}}`
	history := func(messages string) vendorReply {
		return says(200, `{"ok":true,"has_more":false,"messages":[`+messages+`]}`)
	}
	next := []string{"Link", `<http://127.0.0.1/?page=2>; rel="next"`}
	cases := []lookupCase{
		{"stripe.charge", "there", says(200, `{"data":[{"id":"x","metadata":{}},{"id":"o_1","status":"succeeded","metadata":{"sidecar_key":"{mark}"}}]}`), "recovered"},
		{"stripe.customer.keyed", "there", says(200, `{"data":[{"id":"o_1","metadata":{"sidecar_key":"{mark}"}}]}`), "recovered"},
		{"stripe.payment-intent", "there", says(200, `{"data":[{"id":"o_1","last_payment_error":null,"metadata":{"sidecar_key":"{mark}"}}]}`), "recovered"},
		{"stripe.charge", "not yet there", says(200, `{"data":[],"has_more":false}`), "unknown"},
		{"stripe.charge", "declined", says(200, `{"data":[{"id":"o_1","status":"failed","metadata":{"sidecar_key":"{mark}"}}]}`), "unknown"},
		{"stripe.payment-intent", "declined", says(200, `{"data":[{"id":"o_1","last_payment_error":{},"metadata":{"sidecar_key":"{mark}"}}]}`), "unknown"},

		{"github.issue", "beside one with no text", says(200, `[{"title":"Other","body":null}]`), "executed"},
		{"github.issue", "more pages", says(200, `[]`, next...), "unknown"},
		{"github.comment", "more pages", says(200, `[]`, next...), "unknown"},
		{"github.pull", "more new pages", says(200, `[{"title":"Other","body":null,"created_at":"2999-01-01T00:00:00Z"}]`, next...), "unknown"},
		{"github.pull", "more old pages", says(200, `[{"title":"Other","body":null,"created_at":"2001-01-01T00:00:00Z"}]`, next...), "executed"},
		{"gitea.issue", "more pages", says(200, `[]`, "X-Total-Count", "3"), "unknown"},
		{"gitea.comment", "more pages", says(200, `[]`, "X-Total-Count", "3"), "unknown"},

		{"slack.message.marked", "there", history(`{"ts":"6.1","user":"U1"},` + slackMine), "recovered"},
		{"slack.message.marked", "not there", history(`{"ts":"6.1","user":"U1"},` + strings.Replace(slackMine, "{mark}", "other", 1)), "executed"},
		{"slack.message.marked", "perhaps without its mark", history(`{"ts":"5.1","bot_id":"B1"}`), "unknown"},
		{"slack.message.marked", "more pages", says(200, `{"ok":true,"has_more":true,"messages":[]}`), "unknown"},
		{"slack.message.marked", "no access", says(200, `{"ok":false,"error":"missing_scope"}`), "unknown"},
		{"slack.message.marked-reply", "there", history(`{"ts":"2.1","thread_ts":"2.1"},` + slackMine), "recovered"},
		{"slack.message.marked-reply", "not there", history(`{"ts":"2.1","bot_id":"B1"}`), "executed"},
		{"slack.message.marked-reply", "not the thread", history(`{"ts":"2.1","thread_ts":"1.1"}`), "unknown"},
	}
	for _, route := range strings.Fields("invoice credit-note top-up payment-link transfer-reversal balance-transaction checkout-session") {
		cases = append(cases, lookupCase{"stripe." + route, "there", says(200, `{"data":[{"id":"o_1","metadata":{"sidecar_key":"{mark}"}}]}`), "recovered"})
	}
	for _, route := range strings.Fields("github.issue github.comment github.pull gitea.issue gitea.comment gitea.pull") {
		one := func(item string) vendorReply { return says(200, "[{"+item+"}]", "X-Total-Count", "1") }
		cases = append(cases,
			lookupCase{route, "there", one(`"id":31,"number":4,"title":"Red 7",` + mine + "," + unedited), "recovered"},
			lookupCase{route, "not there", one(`"title":"Other","body":"Seen.",` + unedited), "executed"},
			lookupCase{route, "quoted", one(`"title":"Other","body":"> <!-- effect {mark} -->\nYes.",` + unedited), "unknown"},
			lookupCase{route, "perhaps edited", one(`"title":"Red 7","body":"New.","created_at":"a","updated_at":"b"`), "unknown"},
			lookupCase{route, "no access", says(404, `[]`, "X-Total-Count", "0"), "unknown"},
		)
	}
	return cases
}

// lookupRequest is a pattern for the line and body of a route's lookup.
func lookupRequest(route string) string {
	const since, created, history = `since=\d{4}-\S+Z `, `\?limit=100&created%5Bgt%5D=\d{10} `, `oldest=\d{10}&include_all_metadata=true&limit=200`
	return map[string]string{
		"stripe.charge":              `GET /v1/charges` + created,
		"stripe.customer.keyed":      `GET /v1/customers` + created,
		"stripe.payment-intent":      `GET /v1/payment_intents` + created,
		"stripe.invoice":             `GET /v1/invoices` + created,
		"stripe.credit-note":         `GET /v1/credit_notes` + created,
		"stripe.top-up":              `GET /v1/topups` + created,
		"stripe.checkout-session":    `GET /v1/checkout/sessions` + created,
		"stripe.payment-link":        `GET /v1/payment_links\?limit=100 `,
		"stripe.transfer-reversal":   `GET /v1/transfers/tr_7/reversals\?limit=100 `,
		"stripe.balance-transaction": `GET /v1/customers/cus_7/balance_transactions\?limit=100 `,
		"github.issue":               `GET /repos/o/r/issues\?state=all&per_page=100&` + since,
		"github.comment":             `GET /repos/o/r/issues/7/comments\?per_page=100&` + since,
		"github.pull":                `GET /repos/o/r/pulls\?state=all&sort=created&direction=desc&per_page=100 `,
		"gitea.issue":                `GET /api/v1/repos/o/r/issues\?state=all&type=issues&limit=50&` + since,
		"gitea.comment":              `GET /api/v1/repos/o/r/issues/7/comments\?` + since,
		"gitea.pull":                 `GET /api/v1/repos/o/r/pulls\?state=all&sort=recentupdate&limit=50 `,
		"slack.message.marked":       `POST /conversations.history channel=C1&` + history,
		"slack.message.marked-reply": `POST /conversations.replies channel=C1&ts=2.1&` + history + `&token=xoxb-`,
	}[route]
}

var sentMark = regexp.MustCompile(`(?:<!-- effect |sidecar_key\]=|"id":")([\w-]+)`)

func TestProfileLookups(t *testing.T) {
	eachCase(t, lookupCases(), startHastyVendor, func(r lookupCase) string { return r.route + " " + r.name }, func(t *testing.T, v *vendor, r lookupCase) {
		c := callOf(t, r.route)
		a := v.open(func(seen []testbed.Seen) vendorReply {
			switch {
			case seen[len(seen)-1].Line != seen[0].Line:
				sent, _ := url.PathUnescape(seen[0].Body)
				listing := r.listing
				listing.body = strings.ReplaceAll(listing.body, "{mark}", sentMark.FindStringSubmatch(sent)[1])
				return listing
			case len(seen) == 1 || v.profile == "stripe": // Stripe keeps a 500 under its key
				return says(500, `{}`)
			}
			return c.made
		})
		a.post(c).Is(t, 500, "unknown")
		retry := a.post(c)
		asked := regexp.MustCompile("^" + lookupRequest(r.route))
		if !slices.ContainsFunc(a.requests(""), func(s testbed.Seen) bool { return asked.MatchString(s.Line + " " + s.Body) }) {
			t.Fatalf("the vendor got %+v, and nothing like %s", a.requests(""), asked)
		}
		if r.want == "unknown" {
			retry.IsProblem(t, 409, "outcome-unknown")
		} else {
			retry.Is(t, c.made.status, r.want)
			var got, want struct{ ID, Number, OK, Channel, TS any }
			retry.Decode(t, &got)
			if (testbed.Answer{Body: c.made.body}).Decode(t, &want); got != want {
				t.Errorf("the retry got %s, want the likes of %s", retry.Body, c.made.body)
			}
		}
		if r.want == "executed" {
			a.sent(t, c, 2)
		} else if v.profile != "stripe" { // there a retry is first sent under its key
			a.sent(t, c, 1)
		}
	})
}
