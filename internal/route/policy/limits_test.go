package policy

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/config"
)

func configWithRoutes(t *testing.T, settings ...string) *config.Config {
	t.Helper()
	text := "upstreams: {api: {url: 'https://a.example'}}\nroutes:\n"
	for i, s := range settings {
		text += fmt.Sprintf("- {name: r%[1]d, match: POST /r%[1]d, %s}\n", i, s)
	}
	cfg, err := config.Parse("f", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func doublingTypes(times int) string {
	return "when: 'size([1]" + strings.Repeat(".map(x, {x: x})", times) + ") > 0'"
}

func TestARoutePastALimitIsRefused(t *testing.T) {
	var mistakes []string
	for i := range 200 {
		mistakes = append(mistakes, fmt.Sprint("when: odd", i))
	}
	for want, settings := range map[string][]string{
		"more than 8 maps with a computed key": {doublingTypes(40)},
		"only the first 100 mistakes":          mistakes,
	} {
		_, err := Compile(configWithRoutes(t, settings...), Environment{})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Count(err.Error(), "\n") > 100 {
			t.Errorf("got %.300v, want %q", err, want)
		}
	}
}

func TestAStoredRouteIsNotHeldToTheLimitOfAnExpression(t *testing.T) {
	p, err := Compile(configWithRoutes(t, doublingTypes(8)), Environment{})
	if err != nil {
		t.Fatal(err)
	}
	earlier := configWithRoutes(t, doublingTypes(9))
	source, err := json.Marshal(versionSource{earlier.Routes[0], *earlier.Upstreams[0].Value})
	if err == nil {
		_, err = p.CompileStored(source)
	}
	if err != nil {
		t.Error(err)
	}
}

func TestASharedExpressionIsCheckedInEachPlace(t *testing.T) {
	_, err := Compile(configWithRoutes(t,
		"outcome: {done: response.status == 200}, mark: {header.X: '${omit()}'}", "when: response.status == 200", "lock: '${omit()}'",
	), Environment{})
	lines := strings.Split(fmt.Sprint(err), "\n")
	if len(lines) != 2 || !strings.HasPrefix(lines[0], "f:4: ") || !strings.Contains(lines[0], "has no value here") ||
		!strings.HasPrefix(lines[1], "f:5: ") || !strings.Contains(lines[1], "only in a mark") {
		t.Errorf("got %v", err)
	}
}
