package initconfig

import (
	"errors"
	"fmt"
	"strings"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// ErrNoWrites says that there is nothing to draft a config from.
var ErrNoWrites = errors.New("the program made no call that changes something, so there is nothing to guard")

func fileStart(wire.Path, map[string]string) int { return -1 }

// FromCalls drafts a config from a program's calls, which are in order and include its reads.
func FromCalls(calls []SeenCall, _ []string, compile func(*config.Config) (*policy.Policy, error)) (Draft, error) {
	var upstreams, routes yamlWriter
	names, taken, matches := map[wire.Origin]string{}, uniqueNames{}, map[string]bool{}
	for _, seen := range calls {
		c := parseCall(seen)
		if c.reasonNotAWrite() != "" {
			continue
		}
		if names[c.Origin] == "" {
			names[c.Origin] = taken.take("api", "-")
			upstreams.line("  %s:\n    url: %s", names[c.Origin], scalar(c.Origin.Scheme()+"://"+c.Origin.Address))
		}
		template := ""
		for _, text := range c.path {
			if len(text) > 15 || strings.ContainsAny(text[min(2, len(text)):], "0123456789@") || strings.Trim(text, "0123456789") == "" {
				text = "{id}"
			}
			template += "/" + text
		}
		match := c.Request.Method + " " + parsePath(template).String()
		if !matches[names[c.Origin]+match] {
			matches[names[c.Origin]+match] = true
			routes.line("  - name: %s\n    upstream: %s\n    match: %s", taken.take(strings.Join(words(match), "-"), "-"), names[c.Origin], scalar(match))
		}
	}
	if len(names) == 0 {
		return Draft{}, ErrNoWrites
	}
	d := Draft{YAML: "upstreams:\n" + upstreams.String() + "routes:\n" + routes.String(), Notes: fmt.Sprintf("Routes: %d.\n", len(matches))}
	cfg, err := config.Parse("the new config", []byte(d.YAML))
	if err == nil {
		_, err = compile(cfg)
	}
	return d, err
}
