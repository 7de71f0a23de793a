package initconfig

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var proposedLine = regexp.MustCompile(`(?m)^    # (undo:|lookup:|upstream_key:|tenant:|  )`)

// acceptAll enables every setting that a draft proposes as a comment.
func acceptAll(text string) string { return proposedLine.ReplaceAllString(text, "    $1") }

func wantIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from\n%s", part, text)
		}
	}
}

func wantNotIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in\n%s", part, text)
		}
	}
}

// accepted gives a line for each route, with all proposals enabled.
func accepted(d Draft) string { return strings.Join(summarize(acceptAll(d.YAML)), "\n") + "\n" }

func TestItemsThatTheCallerNamesGetUndos(t *testing.T) {
	d := must(New(Options{OpenAPI: "testdata/forge.yaml", URLs: []string{"https://git.example"}}, compile))
	wantIn(t, accepted(d),
		"POST /admin/users | hold | DELETE /admin/users/${response.body.login}\n",
		"POST /orgs/{org}/repos | hold | DELETE /repos/${response.body.owner.login}/${response.body.name}\n",
		"PUT /teams/{id}/members/{username} | hold | DELETE /teams/${request.params.id}/members/${request.params.username}\n",
		"POST /repos/{owner}/{repo}/contents/{filepath...} | hold | DELETE /repos/${request.params.owner}/${request.params.repo}/contents/${request.params.filepath}\n")
	wantIn(t, d.YAML, "sha: '${response.body.content.sha}'", `branch: ${request.body.?branch.orValue("")}`, "skip: 'has(request.body.new_branch)'")
	wantNotIn(t, d.Notes, "learn")
}

func TestALargeDescriptionPointsToLearn(t *testing.T) {
	wantIn(t, must(from(t, header+"paths:\n"+repeated(31, "  /p%d: {post: {}}\n"), Options{})).Notes, "sidecar learn --openapi")
}

func TestOnlyAPUTThatCreatesGetsAKey(t *testing.T) {
	d := must(from(t, header+`paths:
  /invoices: {put: {operationId: createInvoices}}
  /invoices/{id}: {put: {operationId: createInvoiceWithID}}
  /invoices/{id}/lock: {put: {operationId: createLock}, delete: {}}
  /rates: {put: {operationId: updateOrCreateRates}}
  /settings: {put: {}}
`, Options{}))
	if wantIn(t, d.YAML, "match: PUT /invoices\n    key: derived"); strings.Count(d.YAML, "key: derived") != 1 {
		t.Errorf("another PUT has a key in\n%s", d.YAML)
	}
}

func TestAnUndoNeedsNoWarningForTheAccountHeaderOfItsCall(t *testing.T) {
	d := must(from(t, header+`tenant: &tenant [{in: header, name: Books-Tenant-Id, required: true}]
paths:
  /bills: {parameters: *tenant, post: {responses: {201: {schema: {properties: {id: {}}}}}}}
  /bills/{id}: {parameters: *tenant, delete: {}}
`, Options{}))
	wantIn(t, d.YAML, deletesItemWarning)
}

func TestAFailureUnderTheStatus200IsNotReplayed(t *testing.T) {
	const answers = "{post: {responses: {200: {schema: {properties: {ok: {type: boolean}}}}}}}"
	const rule = "rejected: response.status == 200 && response.body.?ok.orValue(true) == false"
	d := must(from(t, "openapi: 3.0.0\nservers: [url: 'https://slack.com/api']\npaths: {/a.send: "+answers+", /b.send: "+answers+"}", Options{}))
	wantIn(t, d.YAML, "defaults:\n  outcome:", rule)
	wantIn(t, d.Notes, "sidecar init slack")
	d = must(from(t, header+"paths: {/a: "+answers+", /b: {post: {}}}", Options{}))
	wantIn(t, d.YAML, "match: POST /a\n    outcome:", rule)
	wantNotIn(t, d.YAML+d.Notes, "defaults", "profile")
}

func TestAPaymentIsReversedAndABalanceIsNotReplayed(t *testing.T) {
	d := must(from(t, header+`key: &key [{in: header, name: Idempotency-Key}]
body: &body {required: true, content: {application/json: {schema: {required: [merchant], properties: {merchant: {}}}}}}
paths:
  /payments: {post: {requestBody: *body, responses: {200: {schema: {properties: {bankReference: {}}}}}}}
  /payments/{paymentBankReference}/cancels: {post: {}}
  /payments/{paymentBankReference}/reversals: {post: {requestBody: *body}}
  /cards/balance: {post: {summary: Get the funds on a card, parameters: *key}}
  /loans: {post: {summary: Get a loan}}
  /deposits/back: {post: {summary: Get the refund of a deposit}}
`, Options{}))
	wantIn(t, accepted(d), "POST /payments | hold | POST /payments/${response.body.bankReference}/reversals\n", "POST /loans", "POST /deposits/back")
	wantIn(t, d.YAML, "merchant: '${request.body.merchant}'")
	wantNotIn(t, accepted(d), "balance")
}

func TestAnUndoOnAnotherPathIsForTheSameResource(t *testing.T) {
	const shown = "{responses: {200: {schema: {properties: {id: {}, size: {}}}}}}"
	for other, want := range map[string]string{
		"/keys/{id}: {get: " + shown + ", delete: {}}": "DELETE /keys/${response.body.id}",
		"/keys/{id}: {delete: {}}":                     "none",
		"/keys/{id}: {get: {responses: {200: {schema: {properties: {id: {}, a: {}}}}}}, delete: {}}": "none",
		"/account/keys/{id}: {get: " + shown + ", delete: {}}":                                       "none",
		"/doors/{id}/keys/{key_id}: {get: " + shown + ", delete: {}}":                                "none",
		"/keys/{id}: {get: " + shown + ", delete: {}}, '/safes/{id}/keys/{key_id}': {get: {}}":       "none",
	} {
		quotedPath := "'" + strings.Replace(other, ": ", "': ", 1)
		d := must(from(t, header+"paths: {'/safes/{id}/keys': {post: "+shown+"}, "+quotedPath+"}", Options{}))
		wantIn(t, accepted(d), "POST /safes/{id}/keys | hold | "+want+"\n")
	}
}

// inFolder writes files, and drafts from the one called spec/api.yaml.
func inFolder(t *testing.T, files map[string]string, links map[string]string) (Draft, error) {
	t.Helper()
	folder := t.TempDir()
	for name, content := range files {
		file := filepath.Join(folder, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for name, target := range links {
		if err := os.Symlink(filepath.Join(folder, target), filepath.Join(folder, name)); err != nil {
			t.Skip("this system makes no links:", err)
		}
	}
	return New(Options{OpenAPI: filepath.Join(folder, "spec", "api.yaml")}, compile)
}

func TestReferencesAreFollowedWithinTheFolder(t *testing.T) {
	d := must(inFolder(t, map[string]string{
		"spec/api.yaml": header + `id: {type: integer}
paths:
  /orders: {post: {$ref: "my%20orders/create.yml"}}
  /orders/{id}: {$ref: "./shared.json#/item"}
  /above: {$ref: "../outside.yaml"}
  /linked: {$ref: "link.yaml"}
  /broken: {$ref: "broken.yaml"}
  /cycle: {$ref: "cycle.yaml"}
`,
		"spec/my orders/create.yml": "operationId: placeOrder\nresponses: {201: {$ref: '#/made'}}\nmade: {schema: {$ref: '../shared.json#/order'}}",
		"spec/shared.json":          `{"item": {"delete": {"$ref": "#/remove"}}, "remove": {"operationId": "remove"}, "order": {"properties": {"id": {"$ref": "api.yaml#/id"}}}}`,
		"spec/broken.yaml":          "{",
		"spec/cycle.yaml":           "$ref: cycle.yaml",
		"outside.yaml":              "post: {}",
	}, map[string]string{"spec/link.yaml": "outside.yaml"}))
	if got := accepted(d); got != "place-order | POST /orders | hold | DELETE /orders/${response.body.id}\nremove | DELETE /orders/{id} | hold | none\n" {
		t.Errorf("got\n%s", got)
	}
	wantIn(t, d.Notes, "not followed (4,")
}

func TestTheLimitsCountAllFilesTogether(t *testing.T) {
	half := "post: {}\nx: '" + strings.Repeat(",", 700_000) + "'"
	_, err := inFolder(t, map[string]string{"spec/api.yaml": header + "paths: {/a: {$ref: a.yaml}, /b: {$ref: b.yaml}}", "spec/a.yaml": half, "spec/b.yaml": half}, nil)
	if err == nil || !strings.Contains(err.Error(), "more than 1200000 keys") {
		t.Errorf("got %v", err)
	}
}
