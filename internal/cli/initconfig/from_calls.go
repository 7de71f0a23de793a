package initconfig

import (
	"errors"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// ErrNoWrites says that there is nothing to draft a config from.
var ErrNoWrites = errors.New("the program made no call that changes something, so there is nothing to guard")

// learner has what holds for all the calls of a program.
type learner struct {
	calls        []*observation
	secrets      secrets
	values       introduced
	issuedTokens map[string]bool
	descriptions []*description
	hosts        profileHosts
	upstreams    []*seenUpstream
}

// FromCalls drafts a config from a program's calls, which are in order and include its reads, and checks it with compile.
// The descriptions in openAPIFiles give the routes that they have their paths and names, and undos and lookups as comments.
func FromCalls(calls []SeenCall, openAPIFiles []string, compile func(*config.Config) (*policy.Policy, error)) (Draft, error) {
	l := &learner{hosts: loadProfileHosts()}
	for i, seen := range calls {
		l.calls = append(l.calls, observe(seen, i))
	}
	if !slices.ContainsFunc(l.calls, (*observation).isWrite) {
		return Draft{}, ErrNoWrites
	}
	l.secrets, l.values, l.issuedTokens = learnSecrets(l.calls), introducedBy(l.calls), issuedTokens(l.calls)
	origins := byOrigin(l.calls)
	for _, file := range openAPIFiles {
		d, err := loadDescription(file)
		if err != nil {
			return Draft{}, err
		}
		d.place(origins)
		l.descriptions = append(l.descriptions, d)
	}
	for _, ofOrigin := range origins {
		if !slices.ContainsFunc(ofOrigin, (*observation).isWrite) || l.secrets.hasSecretHost(ofOrigin[0].Origin) {
			continue
		}
		upstreams, err := l.draftUpstreams(ofOrigin)
		if err != nil {
			return Draft{}, err
		}
		l.upstreams = append(l.upstreams, upstreams...)
	}
	for _, d := range l.descriptions {
		if err := d.err(); err != nil {
			return Draft{}, err
		}
	}
	l.setNames()
	d := Draft{YAML: l.yaml()}
	compiled, err := d.check(compile)
	if err != nil {
		return Draft{}, err
	}
	d.Notes = l.notes(compiled, strings.Contains(d.YAML, "REVIEW"))
	return d, nil
}

// byOrigin keeps the calls in order, and puts the origins in the order of their first calls.
func byOrigin(calls []*observation) (origins [][]*observation) {
	indexes := map[wire.Origin]int{}
	for _, c := range calls {
		i, known := indexes[c.Origin]
		if !known {
			i, origins = len(origins), append(origins, nil)
		}
		indexes[c.Origin], origins[i] = i, append(origins[i], c)
	}
	return origins
}

func (l *learner) setNames() {
	upstreamNames, routeNames := uniqueNames{}, uniqueNames{}
	for _, u := range l.upstreams {
		name := u.suggestedName(l.secrets)
		if upstreamNames[name] > 0 && u.protocol != "" && name != u.protocol {
			name += "-" + u.protocol
		}
		u.name = upstreamNames.take(name, "-")
		for _, r := range u.routes {
			if r.changesProfile { // a profile's routes are called after their upstream
				r.name = u.name + strings.TrimPrefix(r.name, u.profile.name)
			} else {
				r.setName(routeNames)
			}
			if u.disabledReason != "" && r.disabledReason == "" {
				r.disabledReason = "its upstream is commented out"
			}
		}
	}
}

func (l *learner) yaml() string {
	var p yamlWriter
	p.line("# Drafted from the calls of one run. `sidecar check` checks this file.")
	p.line("upstreams:")
	routes := make([]*upstreamRoutes, len(l.upstreams))
	for i, u := range l.upstreams {
		u.write(&p)
		routes[i] = &u.upstreamRoutes
	}
	if slices.ContainsFunc(routes, func(u *upstreamRoutes) bool { return len(u.routes) > 0 }) {
		p.line("")
	}
	p.routes(routes, len(routes) == 1)
	return p.String()
}
