package initconfig

import (
	"bytes"
	"compress/gzip"
	"errors"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/config"
)

// learn drafts from calls that are written as for seen. The draft must also be valid with its proposals enabled.
func learn(t *testing.T, lines string, descriptions ...string) Draft {
	t.Helper()
	d, err := FromCalls(allSeen(lines), descriptions, compile)
	if err == nil {
		_, err = Draft{YAML: acceptAll(d.YAML)}.check(compile)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, d.YAML)
	}
	return d
}

// routeOf names the route of a draft that would take a call, or gives "".
func routeOf(d Draft, line string) string {
	if r := routeFor(must(compile(must(config.Parse("new", []byte(d.YAML))))), observe(seen(line), 0)); r != nil {
		return r.Name
	}
	return ""
}

func TestAProgramWithNoWriteGetsNoDraft(t *testing.T) {
	for _, calls := range [][]SeenCall{nil, allSeen("GET /orders\nPOST /v1/chat/completions\nPOST /orders/search")} {
		if _, err := FromCalls(calls, nil, compile); !errors.Is(err, ErrNoWrites) {
			t.Errorf("got %v", err)
		}
	}
}

func TestADraftIsAsShortAsAPersonsConfig(t *testing.T) {
	d := learn(t, `
		POST https://api.openai.com/v1/chat/completions {} -> 200 {}
		GET /api/v1/orders -> 200 []
		POST /api/v1/orders {} | Authorization: Bearer abc -> 201 {"id": 7}
		POST /api/v1/orders {} -> 201 {"id": 8}
		PATCH /api/v1/orders/7 {}`)
	const want = `# Drafted from the calls of one run. ` + "`sidecar check`" + ` checks this file.
upstreams:
  shop:
    url: https://api.shop.test/api/v1
    # unmatched: guard   # REVIEW: also guards writes with no route. Enable it unless the API takes reads as POST.

routes:
  - name: create-order
    match: POST /orders

  - name: update-order
    match: PATCH /orders/{order}
`
	const notes = "shop (https://api.shop.test/api/v1): 2 routes.\nLeft alone: 1 model call, 1 read.\nRead the lines marked REVIEW.\n"
	if d.YAML != want || d.Notes != notes {
		t.Errorf("got\n%s%s", d.YAML, d.Notes)
	}
}

func TestValuesInPathsBecomeParameters(t *testing.T) {
	for calls, want := range map[string]string{
		"POST /orders/7/refund":                                       "POST /orders/{order}/refund",
		"POST /x/0b0e1f6e-52a1-4c7e-9d55-3a1f6f1f2a10/go":             "POST /x/{id}/go",
		"POST /x/cus_NffrFeUfNV/go":                                   "POST /x/{id}/go",
		"POST /x/deadbeefdeadbeefdeadbeef":                            "POST /x/{id}",
		"POST /notify/ada@example.com":                                "POST /notify/{id}",
		"POST /Accounts/AC12/Calls/CA34.json":                         "POST /Accounts/{account}/Calls/{call}.json",
		"POST /jobs/12:cancel":                                        "POST /jobs/{job}:cancel",
		"DELETE /releases/v1.2":                                       "DELETE /releases/{release}",
		"POST /api/3/orders":                                          "POST /{id}/orders",
		"POST /rest/api/3/issue":                                      "POST /issue",
		"PUT /teams/developers/members/ada":                           "PUT /teams/{team}/members/{member}",
		"PATCH /issues/comments/5":                                    "PATCH /issues/comments/{comment}",
		"POST /repos/acme/site/labels":                                "POST /repos/{owner}/{repo}/labels",
		"POST /notify/ada\nPOST /notify/bob":                          "POST /notify/{id}",
		"POST /desk/notes\nPOST /desk/tickets":                        "POST /desk/notes, POST /desk/tickets",
		"POST /v1/invoice\nPOST /v1/receipt":                          "POST /invoice, POST /receipt",
		"POST /carts/1/checkout\nPOST /carts/1/coupon":                "POST /carts/{cart}/checkout, POST /carts/{cart}/coupon",
		"GET /me -> 200 {\"login\": \"ada\"}\nPOST /inbox/ada":        "POST /inbox/{id}",
		"POST /v1/admin/users {\"name\": \"admin\"}":                  "POST /admin/users",
		"POST /repos/a/b/contents/docs/WELCOME.md":                    "POST /repos/{owner}/{repo}/contents/{path...}",
		"POST /repos/a/b/contents/README":                             "POST /repos/{owner}/{repo}/contents/{path...}",
		"PUT /backup/2027/report.pdf":                                 "PUT /backup/{path...}",
		"POST /files/7/comments":                                      "POST /files/{file}/comments",
		"GET /x -> 200 {\"name\": \"fix/typo\"}\nDELETE /on/fix/typo": "DELETE /on/{path...}",
		"POST /v1/orders\nGET /v2/orders -> 200":                      "POST /orders",
		"POST /api/v1/orders\nGET /api/v2/orders -> 200":              "POST /v1/orders",
	} {
		var got []string
		for _, line := range summarize(learn(t, calls).YAML) {
			if parts := strings.Split(line, " | "); !strings.HasPrefix(parts[1], "* ") {
				got = append(got, parts[1])
			}
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%q gave %q, want %s", calls, got, want)
		}
	}
}

func TestNoRouteTakesACallThatIsNoWrite(t *testing.T) {
	for _, other := range []string{
		"POST /v1/orders/search", "POST /v1/chat/completions", "POST /v1/oauth/token", `POST /v1/traces {"resourceSpans": []}`,
		`POST /v1/rpc {"jsonrpc": "2.0", "method": "getOrder"}`, `POST /v1/graphql {"query": "{ a }"}`,
	} {
		d := learn(t, "POST /v1/orders/7\n"+other)
		if got := routeOf(d, other); got != "" || routeOf(d, "POST /v1/orders/8") == "" {
			t.Errorf("%s has the route %q in\n%s", other, got, d.YAML)
		}
	}
	for _, write := range []string{"POST https://api.openai.com/v1/files", "POST /api/sendMessage", "POST / {} | X-Amz-Target: Db.PutItem"} {
		wantNotIn(t, learn(t, write).YAML, "unmatched")
	}
}

func TestARouteForReadsAndWritesIsMarked(t *testing.T) {
	d := learn(t, `POST /query {"sql": "select 1"}`+"\n"+`POST /query {"sql": "delete from t"}`)
	wantIn(t, d.YAML, "match: POST /query\n    # REVIEW: some of these calls look like reads")
	wantIn(t, d.Notes, "may be no writes: 1 call on query")
}

func TestCredentialsAreNamedAndNeverShown(t *testing.T) {
	const secret = "aB3dEfGhIjKlMnOpQrStUvWx"
	for calls, want := range map[string]string{
		"POST /orders?api_key=SECRET":                                                  "- query.api_key\n",
		`POST /orders {"auth": {"token": "SECRET"}}`:                                   "- body.auth.token\n",
		"POST /orders token=SECRET":                                                    "- body.token\n",
		"POST /orders | X-Shop-Pin: SECRET":                                            "- header.x-shop-pin\n",
		"POST /webhooks/12/SECRET":                                                     "- path.token\n    tenant: credentials",
		"POST https://api.telegram.org/bot123456:SECRET/sendMessage":                   "POST /bot{token}/sendMessage",
		"POST /api/SECRET/v1/orders":                                                   "POST /{id}/v1/orders",
		"POST /opensesame/orders | X-Api-Key: opensesame":                              "POST /{token}/orders",
		`POST /v3/SECRET {"jsonrpc": "2.0", "method": "send"}`:                         "url: https://api.shop.test/v3\n",
		"POST https://" + strings.ToLower(secret) + ".hook.test/a | X-Api-Key: SECRET": "",
	} {
		calls = strings.ReplaceAll(calls, "SECRET", strings.ToLower(secret))
		d := learn(t, calls)
		wantIn(t, d.YAML, want)
		wantNotIn(t, strings.ToLower(d.YAML+d.Notes), strings.ToLower(secret), "opensesame")
	}
	for _, calls := range []string{
		`POST /users {"password": "correct-horse", "token": "aB3dEfGhIjKlMnOpQrStUvWx"} | Authorization: Bearer abc`,
		"POST /values?key=colour-of-day\nPOST /values?key=size-of-shoe",
		"DELETE /webhooks/aB3dEfGhIjKlMnOpQrStUvWx | X-Auth-Token: abc",
	} {
		wantNotIn(t, learn(t, calls).YAML, "credentials", "correct-horse", secret)
	}
}

func TestAProfileIsUsedByItsHostOrOnEvidence(t *testing.T) {
	for calls, want := range map[string]string{
		"POST https://api.stripe.com/v1/charges":                                            "  stripe:\n    profile: stripe   # `sidecar profiles stripe` prints its routes\n",
		"POST https://api-m.sandbox.paypal.com/v2/checkout/orders | PayPal-Request-Id: a":   "url: https://api-m.sandbox.paypal.com\n",
		"POST http://localhost:8420/v1/charges | User-Agent: Stripe/v1 PythonBindings/9":    "profile: stripe",
		"POST http://localhost:1/api/chat.postMessage | Authorization: Bearer xoxb-1":       "url: http://localhost:1/api\n",
		`POST /api/v1/admin/users {} -> 201 {"login": "a", "starred_repos_count": 0}`:       "profile: gitea",
		"POST https://sqs.eu-west-1.amazonaws.com/ | X-Amz-Target: AmazonSQS.SendMessage":   "profile: aws",
		`POST https://api.github.com/graphql {"query": "mutation { addComment { a } }"}`:    "profile: github",
		"POST https://hooks.slack.com/services/T01/B01/aB3dEfGhIjKlMnOpQrStUvWx {} -> 200 ": "profile: slack-webhook",
	} {
		d := learn(t, calls)
		wantIn(t, d.YAML, want)
		wantNotIn(t, d.YAML+d.Notes, "routes:", "unmatched", "Not guarded")
	}
	for _, calls := range []string{"POST http://localhost:8420/v1/charges", "POST /api/v1/admin/users", "POST /orders | User-Agent: Stripe/v1"} {
		wantNotIn(t, learn(t, calls).YAML, "profile")
	}
}

func TestOwnRoutesLeaveAProfileItsCalls(t *testing.T) {
	d := learn(t, `
		POST https://api.github.com/repos/a/b/issues
		POST https://api.github.com/repos/a/b/7
		POST https://api-m.paypal.com/v2/checkout/orders {}
		POST https://sqs.eu-west-1.amazonaws.com/ {} | X-Amz-Target: AmazonSQS.PurgeQueue`)
	wantIn(t, d.Notes, "Not guarded: 1 write to api-m.paypal.com")
	for call, want := range map[string]string{
		"POST https://api-m.paypal.com/v2/checkout/orders {} | PayPal-Request-Id: a":           "paypal.order",
		"POST https://api.github.com/repos/c/d/8":                                              "update-repo",
		"POST https://api.github.com/repos/c/d/releases":                                       "github.release",
		"POST https://sqs.eu-west-1.amazonaws.com/ {} | X-Amz-Target: AmazonSQS.PurgeQueue":    "purge-queue",
		"POST https://sqs.eu-west-1.amazonaws.com/ {} | X-Amz-Target: AmazonSQS.SendMessage":   "aws.sqs",
		"POST https://sqs.eu-west-1.amazonaws.com/ {} | X-Amz-Target: AmazonSQS.GetQueueUrlOf": "",
	} {
		if got := routeOf(d, call); got != want {
			t.Errorf("%s has the route %q, want %q, in\n%s", call, got, want, d.YAML)
		}
	}
}

func TestCallsWithNamesGetTheirProtocol(t *testing.T) {
	const mutation = `POST /graphql {"query": "mutation { placeOrder(a: 1) { id } }"}`
	const tool = `POST /mcp {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "%"}} -> `
	for calls, want := range map[string][]string{
		mutation:                       {"url: https://api.shop.test/graphql\n    protocol: graphql\n    unmatched: guard", "match: mutation placeOrder"},
		mutation + "\nPOST /v1/orders": {"graphql: '../graphql'", "match: mutation placeOrder", "match: POST /orders"},
		`POST /graphql {"query": "mutation { a b }"}`:           {"match: POST /graphql"},
		`POST /rpc {"jsonrpc": "2.0", "method": "wallet.send"}`: {"protocol: jsonrpc\n\n", "  - name: wallet-send\n    match: method wallet.send"},
		`POST /rpc [{"jsonrpc": "2.0", "method": "send"}]`:      {"in a batch", "#   match: method send"},
		strings.ReplaceAll(tool, "%", "order") + "200":          {"protocol: mcp\n    # unmatched: guard", "match: tool order"},
		strings.ReplaceAll(tool, "%", "order") + "202":          {"HTTP+SSE", "#   match: tool order"},
		"POST /shop.Orders/Place | Content-Type: application/grpc": {
			"#   protocol: grpc\n  #   descriptors:", "#   match: rpc shop.Orders/Place",
		},
	} {
		wantIn(t, learn(t, calls).YAML, want...)
	}
	d := learn(t, `POST /mcp {"jsonrpc": "2.0", "method": "tools/list"} -> 200 data: {"result": {"tools": [{"name": "weather", "annotations": {"readOnlyHint": true}}]}}
		`+strings.ReplaceAll(tool, "%", "weather")+"200\n"+strings.ReplaceAll(tool, "%", "order")+"200")
	wantNotIn(t, d.YAML+d.Notes, "weather", "Not guarded")
}

func TestWhatWasSeenIsUsed(t *testing.T) {
	for calls, want := range map[string]string{
		"POST /orders | Idempotency-Key: a":                                "# upstream_key: {header: Idempotency-Key, ttl: 10m}",
		`POST /orders {"idempotency_key": "a"}`:                            "# upstream_key: {field: idempotency_key, ttl: 10m}",
		`POST /orders -> 200 {"success": false}`:                           "rejected: response.status == 200 && response.body.?success.orValue(true) == false",
		"POST /exports -> 202":                                             "add a `poll`",
		"PUT /invoices -> 201":                                             "key: derived",
		"PUT /invoice -> 200 {\"id\": 1}\nPUT /invoice -> 200 {\"id\": 2}": "key: derived",
		"POST /login -> 200 {\"token\": \"abcdefgh\"}\nPOST /a | Authorization: Bearer abcdefgh": "# tenant: single",
	} {
		wantIn(t, learn(t, calls).YAML, want)
	}
	wantNotIn(t, learn(t, "PUT /settings -> 200 {\"id\": 1}\nPUT /users/ada -> 201").YAML, "key:")
}

func TestAReversalThatWasSeenIsProposedAsAnUndo(t *testing.T) {
	for calls, want := range map[string]string{
		"POST /holds -> 201 {\"id\": 7}\nDELETE /holds/7 -> 204":                                "DELETE /holds/${response.body.id}",
		"POST /trips/1/holds -> 201 {\"data\": {\"id\": 7}}\nDELETE /trips/1/holds/7 -> 204":    "DELETE /trips/${request.params.trip}/holds/${response.body.data.id}",
		"POST /holds -> 201 {\"hold_id\": \"h7\"}\nPOST /holds/h7/release -> 200":               "POST /holds/${response.body.hold_id}/release",
		"POST /users {\"username\": \"ada\"} -> 201\nDELETE /users/ada -> 204":                  "DELETE /users/${request.body.username}",
		"PUT /teams/1/members/ada -> 204\nDELETE /teams/1/members/ada -> 204":                   "DELETE /teams/${request.params.team}/members/${request.params.member}",
		"POST /holds -> 201 {\"id\": 7}\nDELETE /holds/8 -> 204":                                "none",
		"POST /holds -> 201 {\"id\": 7}\nDELETE /users/7 -> 204":                                "none",
		"POST /holds -> 201 {\"id\": 7}\nDELETE /holds/7 -> 404":                                "none",
		"DELETE /holds/7 -> 204\nPOST /holds -> 201 {\"id\": 7}":                                "none",
		"POST /holds -> 201 {\"id\": 1, \"number\": 1}\nDELETE /holds/1 -> 204":                 "none",
		"POST /holds -> 201 {\"id\": 1, \"user\": {\"id\": 7}}\nDELETE /holds/7 -> 204":         "none",
		"POST /trips/1/holds -> 201 {\"id\": 7}\nDELETE /archive/holds/7 -> 204":                "none",
		"POST /holds -> 201 {\"holds\": [{\"id\": 7}, {\"id\": 8}]}\nDELETE /holds/7 -> 204 {}": "none",
	} {
		d := learn(t, calls)
		if first, _, _ := strings.Cut(accepted(d), "\n"); !strings.HasSuffix(first, "| "+want) || want == "none" && strings.Contains(d.YAML, "undo") {
			t.Errorf("%q gave\n%s", calls, d.YAML)
		}
		wantNotIn(t, d.YAML, "\n    undo:")
	}
}

func TestACompressedResponseIsRead(t *testing.T) {
	calls := allSeen("POST /holds -> 201\nDELETE /holds/7 -> 204")
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	must(w.Write([]byte(`{"id": 7}`)))
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	calls[0].Response.Header, calls[0].Response.Body = calls[0].Response.Header.With("Content-Encoding", "gzip"), packed.Bytes()
	wantIn(t, must(FromCalls(calls, nil, compile)).YAML, "DELETE /holds/${response.body.id}")
}

const forgeCalls = `
	POST /api/v1/admin/users {"username": "ada"} -> 201 {"login": "ada"}
	POST /api/v1/orgs/acme/repos {"name": "site"} -> 201
	POST /api/v1/repos/acme/site/contents/docs/WELCOME.md {} -> 201
	PUT /api/v1/teams/1/members/ada -> 204
	POST /api/v1/badges {} -> 201`

func TestADescriptionGivesUndosAndLookupsForTheRoutesThatWereSeen(t *testing.T) {
	d := learn(t, forgeCalls, "testdata/forge.yaml", "testdata/shop.yaml")
	const file = "/repos/${request.params.owner}/${request.params.repo}/contents/${request.params.filepath}"
	const want = `create-user | POST /admin/users | lookup, hold | DELETE /admin/users/${response.body.login}
create-badge | POST /badges | hold | none
create-repository | POST /orgs/{org}/repos | lookup, hold | DELETE /repos/${response.body.owner.login}/${response.body.name}
create-file | POST /repos/{owner}/{repo}/contents/{filepath...} | lookup, hold | DELETE ` + file + `
add-member | PUT /teams/{id}/members/{username} | hold | DELETE /teams/${request.params.id}/members/${request.params.username}
`
	if got := accepted(d); !strings.HasPrefix(got, want) || strings.Contains(strings.Join(summarize(d.YAML), ""), "DELETE") {
		t.Errorf("got\n%s", got)
	}
	wantIn(t, d.YAML, "GET /users/${request.body.username}", "GET /repos/${request.params.org}/${request.body.name}", `result: '{"content": lookup.body}'`)
	wantIn(t, d.Notes, "4 undos and 3 lookups", "shop.yaml describes none of the writes")
}

func TestADescriptionAddsUndosToAProfile(t *testing.T) {
	d := learn(t, strings.Replace(forgeCalls, `"login": "ada"`, `"login": "ada", "starred_repos_count": 0`, 1), "testdata/forge.yaml")
	wantIn(t, accepted(d),
		"gitea.user | POST /api/v1/admin/users | lookup, hold | DELETE /api/v1/admin/users/${response.body.login}\n",
		"add-member | PUT /api/v1/teams/{id}/members/{username} | hold | DELETE /api/v1/teams/",
		"gitea.team-member | * /api/v1/teams/{team}/members/{user} | hold | none\n")
}
