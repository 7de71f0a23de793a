package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/config"
)

// repeated joins n copies of a format, in which %[1]d is the copy's number.
func repeated(n int, format string) string {
	var out strings.Builder
	for i := range n {
		fmt.Fprintf(&out, format, i)
	}
	return out.String()
}

// withAliases has a value under levels of ten aliases. The value is on line 10, and each level on the next.
func withAliases(levels int, value string) string {
	text := base + "    undo:\n      request: POST /undo\n      body:\n        a0: &a0 " + value + "\n"
	for n := range levels {
		text += fmt.Sprintf("        a%d: &a%[1]d [%s]\n", n+1, strings.Repeat(fmt.Sprintf("*a%d, ", n), 10))
	}
	return text
}

func withProfiles(n int) string {
	return "upstreams:\n" + repeated(n, "  u%[1]d: {profile: stripe, url: 'https://u%[1]d.example'}\n")
}

func withIgnored(n int) string {
	return base + "    fingerprint: {ignore: [" + repeated(n, "body.f%d, ") + "]}"
}

func TestAConfigPastALimitIsRefusedInOneLine(t *testing.T) {
	long, routes := strings.Repeat("x", 100_000), repeated(400, "  - {name: r%[1]d, match: POST /r%[1]d}\n")
	const tooMuchText = "more than 32MiB of text"
	for name, tc := range map[string][2]string{
		"text by aliases":          {withAliases(5, long[:10_000]), "sidecar.yaml:13: with its aliases written out, the file has more than 8MiB of text"},
		"values by aliases":        {withAliases(60, "x"), "sidecar.yaml:16: with its aliases written out, the file has more than 250000 values"},
		"placeholders by aliases":  {withAliases(5, "'${run}'"), "more than 100000 times"},
		"names by aliases":         {withAliases(3, "{? "+long+" : 1}"), "more than 8MiB of text"},
		"defaults in routes":       {base + routes + "defaults: {lock: " + long + "}", tooMuchText},
		"defaults in profiles":     {withProfiles(50) + "defaults: {ttl: " + long + "}", tooMuchText},
		"defaults in unmatched":    {"upstreams:\n" + repeated(400, "  u%d: {url: 'https://a.example', unmatched: guard}\n") + "defaults: {lock: " + long + "}", tooMuchText},
		"an upstream in its route": {"upstreams: {api: {url: 'https://a.example/" + long + "'}}\nroutes:\n" + routes, tooMuchText},
		"values in one route":      {withAliases(5, "x"), "the limit for a route"},
		"text in one route":        {withAliases(1, long), "the limit for a route"},
		"profiles":                 {withProfiles(2000), "profiles written out"},
		"upstreams":                {withProfiles(2001), "sidecar.yaml:2002: there are more than 2000 upstreams"},
		"nesting":                  {withAliases(0, strings.Repeat("[", 100)+strings.Repeat("]", 100)), "more than 100 deep"},
		"a list":                   {withIgnored(257), "ignore has more than 256 items"},
	} {
		_, err := config.Parse("sidecar.yaml", []byte(tc[0]))
		if err == nil || !strings.Contains(err.Error(), tc[1]) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s gave %.300v, want %q", name, err, tc[1])
		}
	}
}

func TestALargeConfigWithinTheLimitsIsRead(t *testing.T) {
	parse(t, withAliases(4, "'${run}'"))
	parse(t, withIgnored(256))
	if c := parse(t, "upstreams: {api: {url: 'https://a.example'}}\nroutes: ["+repeated(5000, "{name: é%[1]d, match: POST /r%[1]d}, ")+"]"); len(c.Routes) != 5000 {
		t.Errorf("one line gave %d routes", len(c.Routes))
	}
	each, c := len(parse(t, withProfiles(1)).Routes), parse(t, withProfiles(400))
	for i, r := range c.Routes {
		upstream, source := fmt.Sprint("u", i/each), fmt.Sprintf("sidecar.yaml:%d: profile stripe", i/each+2)
		if r.Upstream.Value != upstream || !strings.HasPrefix(r.Name.Value, upstream+".") || r.Match.Pos.Source != source {
			t.Fatalf("route %d is %q of %q, from %q", i, r.Name.Value, r.Upstream.Value, r.Match.Pos.Source)
		}
	}
	if len(c.Routes) != 400*each {
		t.Errorf("400 upstreams have %d routes, and one has %d", len(c.Routes), each)
	}
}

func TestATagIsFoundFarAlongALine(t *testing.T) {
	for _, value := range []string{"! has(x)", "&a  ! has(x)"} {
		_, err := config.Parse("sidecar.yaml", []byte("routes: ["+repeated(100, "{name: é%d}, ")+"{when: "+value+"}]"))
		if err == nil || !strings.Contains(err.Error(), "as a tag") {
			t.Errorf("%q gave %.200v", value, err)
		}
	}
}

func TestOnlyTheFirstHundredMistakesAreReported(t *testing.T) {
	_, err := config.Parse("sidecar.yaml", []byte(base+repeated(500, "    odd%d: 1\n")))
	if lines := strings.Split(fmt.Sprint(err), "\n"); len(lines) != 101 || !strings.Contains(lines[100], "only the first 100") {
		t.Errorf("got %d lines, the last of them %q", len(lines), lines[len(lines)-1])
	}
}
