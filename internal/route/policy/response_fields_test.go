package policy_test

import (
	"strings"
	"testing"
)

func TestAnUndoNamesWhatItNeedsOfTheResponse(t *testing.T) {
	for expression, want := range map[string]string{
		`response.body.id`:                                      `body.id`,
		`response.body.items[0]["order-ref"]`:                   `body.items[0]["order-ref"]`,
		`response.headers.location.split("/")[2]`:               `headers.location`,
		`response.body.a + response.body.b + response.body.a`:   `body.a body.b`,
		`response.body.items[request.body.n].id`:                `body.items`,
		`response.body.?id.orValue("x")`:                        ``,
		`has(response.body.id) ? "a" : string(response.status)`: ``,
		`request.body.id`:                                       ``,
	} {
		route := compile(t, base+"    undo:\n      request: |-\n        DELETE /orders/${"+expression+"}\n").Routes[0]
		if got := strings.Join(route.Undo.ResponseFields, " "); got != want {
			t.Errorf("%s needs %q, want %q", expression, got, want)
		}
	}
}
