package policy_test

import (
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

func TestAnAnswerThatIsKeptToShowHasNoSecretOfItsRequest(t *testing.T) {
	const secret = "0f3a9c1d7e5b2468aceb"
	up := compile(t, strings.Replace(base, `v1"}`, `v1", credentials: [header.X-Pass, query.k]}`, 1)).Routes[0].Upstream
	for name, sent := range map[string]*wire.Request{
		"a header":        {Target: "/", Header: jsonHeader("Authorization", "Bearer "+secret)},
		"a listed header": {Target: "/", Header: jsonHeader("X-Pass", secret)},
		"a parameter":     {Target: "/?api_key=" + secret},
		"a listed one":    {Target: "/?k=" + secret},
		"a field":         {Target: "/", Header: jsonHeader(), Body: []byte(`{"password":"` + secret + `"}`)},
		"an OAuth token":  {Target: "/", Header: jsonHeader(wire.HeaderNeedsToken, "1")},
	} {
		shown := up.AnswerToShow(sent, &wire.Response{Status: 401, Header: jsonHeader(), Body: []byte(`{"error":"` + secret + ` has expired"}`)})
		if got := string(shown.Body); got != `{"error":"[hidden] has expired"}` {
			t.Errorf("with the secret in %s, the answer is kept as %s", name, got)
		}
	}
	if long := up.AnswerToShow(nil, &wire.Response{Status: 400, Body: make([]byte, 64<<10+1)}); long.Body != nil {
		t.Error("a long body is kept")
	}
}
