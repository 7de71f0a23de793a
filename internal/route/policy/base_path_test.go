package policy

import (
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/config"
)

func TestAStoredRouteThatRepeatsItsURLStillCompiles(t *testing.T) {
	source, _ := digest(versionSource{
		Route: &config.Route{
			Name: config.Text{Value: "r"}, Upstream: config.Text{Value: "api"}, KeyHeader: config.Text{Value: "Idempotency-Key"},
			Match: config.Text{Value: "POST /v1/things"},
		},
		Upstream: config.Upstream{URL: config.Text{Value: "https://a.test/v1"}},
	})
	p, err := Compile(new(config.Config), Environment{})
	if err != nil {
		t.Fatal(err)
	}
	route, err := p.CompileStored(source)
	if err != nil || !strings.Contains(route.Summary.Match, "/v1/things") {
		t.Fatalf("got %+v, %v", route, err)
	}
}
