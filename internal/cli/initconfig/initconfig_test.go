package initconfig

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
)

func compile(cfg *config.Config) (*policy.Policy, error) {
	return policy.Compile(cfg, policy.Environment{})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func from(t *testing.T, description string, o Options) (Draft, error) {
	t.Helper()
	o.OpenAPI = filepath.Join(t.TempDir(), "api")
	if err := os.WriteFile(o.OpenAPI, []byte(description), 0o600); err != nil {
		t.Fatal(err)
	}
	return New(o, compile)
}

// summarize gives a line for each route that is switched on.
func summarize(text string) (lines []string) {
	for _, r := range must(compile(must(config.Parse("new", []byte(text))))).Routes {
		lines = append(lines, strings.Join([]string{r.Name, r.Summary.Match, r.Summary.IfUnknown, r.Summary.Undo}, " | "))
	}
	return lines
}

func acceptUndos(text string) string {
	return strings.ReplaceAll(text, "\n    # undo:\n    #   request:", "\n    undo:\n      request:")
}

func shop() string { return string(must(os.ReadFile("testdata/shop.yaml"))) }

func TestADescriptionGivesRoutesAndUndosThatAreSwitchedOff(t *testing.T) {
	d := must(from(t, shop(), Options{}))
	want := []string{
		"create-order | POST /orders | hold | none",
		"update-order | POST /orders/{order_id} | hold | none",
		"delete-order | DELETE /orders/{order_id} | hold | none",
		"pay | POST /payments | same key, hold | none",
		"refund | POST /payments/{id}/refund | hold | none",
	}
	if got := summarize(d.YAML); !slices.Equal(got, want) {
		t.Errorf("got %q from\n%s", got, d.YAML)
	}
	want[0] = "create-order | POST /orders | hold | DELETE /orders/${response.body.id}"
	want[3] = "pay | POST /payments | same key, hold | POST /payments/${response.body.id}/refund"
	if got := summarize(acceptUndos(d.YAML)); !slices.Equal(got, want) {
		t.Errorf("with its undos accepted, got %q", got)
	}
	for _, line := range []string{"url: https://eu.shop.example/v2\n", "- header.X-Shop-Token\n", `when: request.params.order_id != "search"`} {
		if !strings.Contains(d.YAML, line) {
			t.Errorf("%q is missing from\n%s", line, d.YAML)
		}
	}
}

func TestEveryWayToSaveADescriptionGivesTheSameConfig(t *testing.T) {
	var value any
	if err := yaml.Unmarshal([]byte(shop()), &value); err != nil {
		t.Fatal(err)
	}
	want := must(from(t, shop(), Options{}))
	for _, text := range []string{shop(), "---\n" + shop(), strings.ReplaceAll(shop(), `"201"`, "201"), string(must(json.MarshalIndent(value, "", "\t")))} {
		crlf := strings.ReplaceAll(text, "\n", "\r\n")
		for i, saved := range []string{text, crlf, "\ufeff" + crlf, must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf))} {
			if got, err := from(t, saved, Options{}); got != want {
				t.Errorf("form %d of %.12q gave %+v (error: %v)", i, text, got, err)
			}
		}
	}
}

func TestSwagger2IsRead(t *testing.T) {
	const swagger = `
swagger: 2.0
basePath: /api/v1
securityDefinitions: {t: {type: apiKey, in: query, name: token}}
paths:
  /repos/{owner}/hooks:
    post: {responses: {201: {schema: {properties: {id: {type: integer}}}}}}
  /repos/{user}/hooks/{id}:
    delete: {}
`
	if _, err := from(t, swagger, Options{}); err == nil || !strings.Contains(err.Error(), "--url") {
		t.Errorf("with no host, got %v", err)
	}
	d := must(from(t, swagger, Options{URLs: []string{"https://git.example"}}))
	const want = "post-repos-owner-hooks | POST /repos/{owner}/hooks | hold | DELETE /repos/${request.params.owner}/hooks/${response.body.id}"
	if got := summarize(acceptUndos(d.YAML)); got[0] != want || !strings.Contains(d.YAML, "url: https://git.example/api/v1\n") || !strings.Contains(d.YAML, "query.token") {
		t.Errorf("got %q from\n%s", got, d.YAML)
	}
}

func TestAnIDIsNeverProposedForANumberOrAName(t *testing.T) {
	const description = `
swagger: "2.0"
host: a.example
paths:
  /issues: {post: {responses: {201: {schema: {properties: {id: {}, %s: {}}}}}}}
  /issues/{%s}: {delete: {}}
`
	for _, tc := range []struct{ param, field, want string }{
		{"index", "number", "DELETE /issues/${response.body.number}"},
		{"issue_number", "number", "DELETE /issues/${response.body.number}"},
		{"issue", "title", "DELETE /issues/${response.body.id}"},
		{"index", "title", "none"},
		{"issue", "name", "none"},
		{"username", "title", "none"},
	} {
		d := must(from(t, fmt.Sprintf(description, tc.field, tc.param), Options{}))
		if got := summarize(acceptUndos(d.YAML))[0]; !strings.HasSuffix(got, "| "+tc.want) {
			t.Errorf("%+v gave %s", tc, got)
		}
	}
}

func TestCyclesAndAliasesEnd(t *testing.T) {
	text := `
openapi: 3.1.0
servers: [url: "https://a.example"]
x-0: &a0 {allOf: []}
`
	for i := range 60 {
		text += fmt.Sprintf("x-%d: &a%[1]d {allOf: [*a%d, *a%[2]d, *a%[2]d]}\n", i+1, i)
	}
	text += `
paths:
  /a: {$ref: "#/paths/~1b"}
  /b: {$ref: "#/paths/~1a"}
  /c: {$ref: "https://user:hunter2@other.example/c.yaml?token=hunter2"}
  /d: {post: {requestBody: {content: {application/json: {schema: *a60}}}}}
`
	d := must(from(t, text, Options{}))
	if got := summarize(d.YAML); len(got) != 1 || !strings.Contains(d.Notes, "not followed (3,") || strings.Contains(d.Notes, "hunter2") {
		t.Errorf("got %q, and the notes %q", got, d.Notes)
	}
}

func TestWhatIsNoDescriptionIsRefusedByItsCause(t *testing.T) {
	for text, cause := range map[string]string{
		"":                      "not an OpenAPI",
		"<html></html>":         "not an OpenAPI",
		`{"openapi": "3.0.0", `: "neither JSON nor YAML",
		"openapi: 3.0.0\nservers: [url: 'https://a.example']\npaths: {/a: {get: {}}}": "nothing to guard",
		"openapi: 3.0.0\nservers: [url: 'https://u:p@a.example']\npaths: {}":          "--url",
		strings.Repeat(" ", 64<<20+1):                                                 "64 MiB",
	} {
		if _, err := from(t, text, Options{}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.40q gave %v, want %q", text, err, cause)
		}
	}
}

// Text from a description must neither break the config, nor add a setting or an expression to it.
func TestAnyTextInADescriptionStaysText(t *testing.T) {
	odd := rapid.Custom(func(t *rapid.T) string {
		return strings.Join(rapid.SliceOfN(rapid.OneOf(rapid.StringN(1, 2, -1), rapid.SampledFrom([]string{
			"\n    undo: {request: DELETE /all}\n", "${env.HOME}", "$", "{", "}", "{id}", "{a+}", "/", "..", "%2F", "%7B", "%2A", "%3A", "%", "#", " #", ": ", ":", "'", `"`, `\`,
			"*", "&", "!", "\r", "\u2028", "\u0085", "\u00a0", "\x1b[2J", "```", "é", "null", "in", "id", "a", "1", " ", "search", "?x=",
		})), 0, 4).Draw(t, "pieces"), "")
	})
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" { // -rapid.seed tries other values
		if err := seed.Value.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
	file := filepath.Join(t.TempDir(), "api.json")
	rapid.Check(t, func(t *rapid.T) {
		type object = map[string]any
		text := func() string { return odd.Draw(t, "text") }
		collection, param := "/"+text()+"/things", text()
		made := object{"201": object{"schema": object{"properties": object{"id": object{}, param: object{}}}}}
		description := object{
			"swagger": "2.0", "host": "a.example", "basePath": "/" + text(), "info": object{"title": text()},
			"securityDefinitions": object{"k": object{"type": "apiKey", "in": "query", "name": text()}},
			"paths": object{
				collection:                      object{"post": object{"operationId": text(), "summary": text(), "responses": made}},
				collection + "/{" + param + "}": object{"delete": object{"operationId": text()}, "post": object{}},
				collection + "/" + text():       object{"post": object{"operationId": "searchThings"}},
			},
		}
		if err := os.WriteFile(file, must(json.Marshal(description)), 0o600); err != nil {
			t.Fatal(err)
		}
		d, err := New(Options{OpenAPI: file, URLs: []string{"https://a.example"}}, compile)
		if err != nil {
			t.Fatalf("%v\n%s", err, d.YAML)
		}
		for _, line := range summarize(d.YAML) {
			if !strings.HasSuffix(line, "| none") {
				t.Fatalf("%s has an undo in\n%s", line, d.YAML)
			}
		}
		for _, line := range summarize(acceptUndos(d.YAML)) {
			if strings.Contains(line, "${env") {
				t.Fatalf("%s reads a variable in\n%s", line, d.YAML)
			}
		}
		if flat := strings.ReplaceAll(d.YAML+d.Notes, "\n", ""); terminal.Safe(flat) != flat {
			t.Fatalf("a control character is left in %q", flat)
		}
	})
}

func TestAnAPIMayHaveTheEndOfItsURLTwice(t *testing.T) {
	d := must(from(t, `
swagger: "2.0"
schemes: [https]
host: a.example
basePath: /orders
paths:
  /orders: {post: {responses: {201: {schema: {properties: {id: {}}}}}}}
  /orders/{id}: {delete: {}}
`, Options{}))
	lines := summarize(acceptUndos(d.YAML))
	if len(lines) != 2 || !strings.Contains(lines[0], "| POST /./orders | hold | DELETE /./orders/${response.body.id}") {
		t.Errorf("got %q from\n%s", lines, d.YAML)
	}
}

func TestAServerCannotReadTheEnvironment(t *testing.T) {
	const rest = "\npaths: {/a: {post: {}}}"
	for _, text := range []string{"openapi: 3.0.0\nservers: [url: 'https://a.example/${env.HOME}']", "swagger: '2.0'\nhost: ${env.HOME}.example"} {
		if d, err := from(t, text+rest, Options{}); err == nil {
			t.Errorf("got\n%s", d.YAML)
		}
	}
}
