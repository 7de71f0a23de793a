package initconfig

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
)

// A description is refused, or gives a config that is valid with and without its undos.
func FuzzDescriptions(f *testing.F) {
	f.Add(shop())
	f.Add(`{"swagger":"2.0","host":"a.test","paths":{"/a":{"post":{"responses":{"201":{"schema":{"$ref":"#/definitions/A"}}}}},"/a/{id}":{"delete":{}}},
"definitions":{"A":{"allOf":[{"$ref":"#/definitions/A"}],"properties":{"id":{}}}}}`)
	f.Fuzz(func(t *testing.T, description string) {
		draft, err := from(t, description, Options{})
		if err != nil {
			return
		}
		for _, text := range []string{draft.YAML, acceptUndos(draft.YAML)} {
			cfg, err := config.Parse("new", []byte(text))
			if err == nil {
				_, err = compile(cfg)
			}
			if err != nil {
				t.Fatalf("%v\n%s", err, text)
			}
		}
	})
}

// Any calls give a config that is valid with and without its proposals, and in which their text stays text.
func FuzzCalls(f *testing.F) {
	f.Add("POST", "/api/v1/holds", "X-Amz-Target", "Db.Put", `{"id": "h1"}`, "/h1")
	f.Add("PUT", "/api/api/$%7Benv.HOME%7D/a%0A%20b/*/:c", "X-Pin", "\x1b[2J", `{"hold": {"id": "x"}}`, "/x/cancel")
	f.Add("POST", "/r%1Bpc/", "SOAPAction", "\"a\\\xff${env.A}\n#Go\"", `{"jsonrpc": "2.0", "method": "a\u001b: #"}`, "?a%0Ab_token=aB3dEfGhIjKlMnOpQrStUvWx")
	f.Add("POST", "/graphql", "Mcp-Session-Id", "1", `{"query": "mutation { null }"}`, "")
	f.Fuzz(func(t *testing.T, method, target, name, value, body, more string) {
		if !slices.Contains([]string{"GET", "POST", "PUT", "PATCH", "DELETE"}, method) || !strings.HasPrefix(target, "/") {
			return
		}
		calls := allSeen("POST /a -> 201\nDELETE /a -> 204\nPOST /a -> 200")
		for i, c := range calls {
			c.Request.Target, c.Request.Body, c.Response.Body = target+more[:min(i, 1)*len(more)], []byte(body), []byte(body)
			c.Request.Header = c.Request.Header.With(name, value)
		}
		calls[0].Request.Method = method
		d, err := FromCalls(calls, nil, compile)
		if errors.Is(err, ErrNoWrites) {
			return
		} else if err == nil {
			_, err = Draft{YAML: acceptAll(d.YAML)}.check(compile)
		}
		if flat := strings.ReplaceAll(d.YAML+d.Notes, "\n", ""); err != nil || terminal.Safe(flat) != flat {
			t.Fatalf("%v\n%s%s", err, d.YAML, d.Notes)
		}
	})
}
