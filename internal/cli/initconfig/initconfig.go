// Package initconfig drafts a first config, for `sidecar init` and `sidecar learn`: an example, built-in profiles,
// or routes proposed from an API's OpenAPI description or from the calls that a program made.
package initconfig

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
)

// Options say what a config is made from. With no profile and no description it is an example.
type Options struct {
	Profiles []string
	// OpenAPI is the file of an API description. Only lists the path prefixes to take from it.
	OpenAPI string
	Only    []string
	// Name is for the upstream that is not a profile.
	Name string
	// URLs are each NAME=URL, or a bare URL for the only upstream.
	URLs []string
}

func (o Options) name() string { return cmp.Or(o.Name, "api") }

// Draft is a valid config, with notes for the user.
type Draft struct{ YAML, Notes string }

var errTooManyRoutes = fmt.Errorf("the routes come to more than %s, the limit for a config file; choose some with --only /PATH", config.MaxFileSize)

// New makes a config, and checks it with compile.
func New(o Options, compile func(*config.Config) (*policy.Policy, error)) (Draft, error) {
	o.Profiles = slices.Compact(slices.Sorted(slices.Values(o.Profiles)))
	hasCustom := o.OpenAPI != "" || len(o.Profiles) == 0
	urls, err := o.urls(hasCustom)
	if err != nil {
		return Draft{}, err
	}
	var p yamlWriter
	var d Draft
	p.line("# `sidecar check` checks this file, and `sidecar explain METHOD URL` shows what it does with a call.")
	p.line("upstreams:")
	for _, name := range o.Profiles {
		if err := p.profile(name, urls[name]); err != nil {
			return d, err
		}
	}
	switch {
	case o.OpenAPI != "":
		api, err := proposeAPI(o, urls[o.name()])
		if err != nil {
			return d, err
		}
		api.writeUpstream(&p)
		api.writeRoutes(&p)
		d.Notes = api.notes()
	case hasCustom:
		p.example(o.name(), urls[o.name()])
		d.Notes = "Replace the example's URL and route with those of your API.\n"
	default:
		p.line("\n# Add your own routes under `routes`. They are matched before a profile's routes.")
	}
	d.YAML = p.String()
	_, err = d.check(compile)
	return d, err
}

func (d Draft) check(compile func(*config.Config) (*policy.Policy, error)) (compiled *policy.Policy, err error) {
	if len(d.YAML) > int(config.MaxFileSize) {
		return nil, errTooManyRoutes
	}
	cfg, err := config.Parse("the new config", []byte(d.YAML))
	if err == nil {
		compiled, err = compile(cfg)
	}
	if err != nil {
		return nil, fmt.Errorf("nothing was written, because it would not be valid: %w", err)
	}
	return compiled, nil
}

// urls maps each upstream to its URL, or to "". hasCustom is true if one upstream is not a profile.
func (o Options) urls(hasCustom bool) (map[string]string, error) {
	urls := map[string]string{}
	for _, name := range o.Profiles {
		urls[name] = ""
	}
	switch _, taken := urls[o.name()]; {
	case o.Only != nil && o.OpenAPI == "":
		return nil, errors.New("--only needs --openapi, because it chooses paths from an OpenAPI description")
	case !hasCustom && o.Name != "":
		return nil, errors.New("a profile's upstream has the profile's name; leave --name out")
	case hasCustom && taken:
		return nil, fmt.Errorf("%q is also a profile; give another --name", o.name())
	case hasCustom:
		urls[o.name()] = ""
	}
	names := slices.Sorted(maps.Keys(urls))
	for _, text := range o.URLs {
		name, url, _ := strings.Cut(text, "=")
		if _, known := urls[name]; !known && len(names) == 1 {
			name, url = names[0], text
		}
		if earlier, known := urls[name]; !known || earlier != "" {
			return nil, fmt.Errorf("give each upstream at most one --url, as NAME=URL; the names are: %s", terminal.Safe(strings.Join(names, ", ")))
		}
		urls[name] = url
	}
	return urls, nil
}

func (p *yamlWriter) profile(name, url string) error {
	if !slices.Contains(config.Profiles(), name) {
		return fmt.Errorf("%q is not a profile. There are: %s. For an API's description, use --openapi FILE", name, strings.Join(config.Profiles(), ", "))
	}
	if url == "" && ownURL(name) == "" {
		return fmt.Errorf("the profile %[1]s has no fixed host; add --url %[1]s=https://HOST (`sidecar profiles %[1]s` says more)", name)
	}
	p.line("  %s:", name)
	p.line("    profile: %[1]s   # `sidecar profiles %[1]s` prints its routes", name)
	if url != "" {
		p.line("    url: %s", scalar(url))
	}
	return nil
}

func (p *yamlWriter) example(name, url string) {
	p.line(`  %s:
    url: %s
    # Writes that match no route are sent unguarded. Set "guard" to deduplicate them, or "deny" to refuse them.
    # unmatched: guard

# A call that matches a route happens once, however often it is retried. The first match wins.
# A route needs no key: an equal retry gets the first response, and a reworded one is refused.
routes:
  - name: create-order
    match: POST /orders

    # If the API deduplicates by a key, a call whose response was lost can be sent again.
    # upstream_key: {header: Idempotency-Key, ttl: 24h}

    # The request that reverses the call when its run is aborted.
    # undo:
    #   request: DELETE /orders/${response.body.id}`, scalar(name), scalar(cmp.Or(url, "https://api.example.com")))
}

// Write creates the file. It never overwrites an existing one.
func (d Draft) Write(file string) error {
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and was left as it is; print the new config with --stdout, or name another file with --config", file)
	} else if err != nil {
		return err
	}
	_, err = f.WriteString(d.YAML)
	err = errors.Join(err, f.Close())
	if err != nil {
		_ = os.Remove(file) // a partial file could be valid, and guard fewer calls
	}
	return err
}
