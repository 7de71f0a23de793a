package initconfig

import (
	"cmp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// upstreamRoutes are the routes of one upstream. base is the path of its url.
type upstreamRoutes struct {
	name   string
	base   wire.Path
	routes []*route
}

// routes writes `routes`, and `defaults` for what they all share. isAlone is true if the config has one upstream.
func (p *yamlWriter) routes(upstreams []*upstreamRoutes, isAlone bool) {
	var all []*route
	for _, u := range upstreams {
		all = append(all, u.routes...)
	}
	if len(all) == 0 {
		return
	}
	shared := sharedSuccessField(all)
	if shared != "" {
		p.line("defaults:")
		p.outcome("  ", shared)
		p.line("")
	}
	p.line("routes:")
	for _, u := range upstreams {
		for _, r := range u.routes {
			if p.Len() > int(config.MaxFileSize) { // it will be refused
				return
			}
			if r != all[0] {
				p.line("")
			}
			p.route(r, u, isAlone, shared)
		}
	}
}

// sharedSuccessField gives the successField of the routes, if there are several and they all have the same.
func sharedSuccessField(all []*route) string {
	own := slices.DeleteFunc(slices.Clone(all), func(r *route) bool { return r.disabledReason != "" || r.changesProfile })
	if len(own) < 2 || slices.ContainsFunc(own, func(r *route) bool { return r.successField != own[0].successField }) {
		return ""
	}
	return own[0].successField
}

func (p *yamlWriter) route(r *route, u *upstreamRoutes, isAlone bool, sharedSuccessField string) {
	if r.Summary != "" {
		p.line("  # %s", commentText(r.Summary))
	}
	indent := "  "
	if r.disabledReason != "" {
		p.line("  # REVIEW: not guarded, because %s.", commentText(r.disabledReason))
		indent = "  # "
	}
	if r.changesProfile {
		p.line("  - name: %s   # the profile's route for %s %s", scalar(r.name), r.Method, commentText(r.path.String()))
	} else {
		p.line("%s- name: %s", indent, scalar(r.name))
		if !isAlone {
			p.line("%s  upstream: %s", indent, scalar(u.name))
		}
		p.line("%s  match: %s", indent, scalar(cmp.Or(r.match, r.Method+" "+policy.WriteBelow(u.base, r.path.String()))))
		p.routeSettings(indent+"  ", r, sharedSuccessField)
	}
	if r.disabledReason == "" {
		p.proposal("lookup", r.lookup, u.base)
		p.proposal("undo", r.undo, u.base)
	}
}

func (p *yamlWriter) routeSettings(indent string, r *route, sharedSuccessField string) {
	if r.when != nil {
		p.line("%swhen: %s", indent, scalar(strings.Join(r.when, " && ")))
	}
	if r.hasRandomKeys {
		p.line("%sgenerated_keys: true   # the client's keys look random, so a retry may bring another", indent)
	}
	if r.keyIn != "" && !r.isKeyGuessed {
		p.line("%supstream_key: {%s: %s, ttl: 10m}", indent, r.keyIn, scalar(r.keyName))
	}
	if r.disabledReason != "" {
		return
	}
	if r.createsByPUT {
		p.line("%skey: derived   # REVIEW: this PUT seems to create something, so an equal one is replayed and not sent again.", indent)
	}
	if r.successField != sharedSuccessField {
		p.outcome(indent, r.successField)
	}
	for _, review := range r.reviews {
		p.line("%s# REVIEW: %s.", indent, review)
	}
	if r.isKeyGuessed {
		p.line("%s# REVIEW: the program sent a key. Enable this only if the API deduplicates by it, or a resend is a duplicate.", indent)
		p.line("%s# upstream_key: {%s: %s, ttl: 10m}", indent, r.keyIn, scalar(r.keyName))
	}
}

// outcome keeps a failure under the status 200 from being replayed. A fault of the server's own may come after it has acted.
func (p *yamlWriter) outcome(indent, successField string) {
	failed := "response.status == 200 && response.body.?" + successField + ".orValue(true) == false"
	p.line("%soutcome:   # REVIEW: a retry is sent after `%s: false`, unless the error says that the call may have acted.", indent, successField)
	p.line(`%s  unknown: %s && response.body.?error.orValue("").matches("(?i)internal|fatal|timeout")`, indent, failed)
	p.line("%s  rejected: %s", indent, failed)
}

func (p *yamlWriter) proposal(setting string, proposed *proposal, base wire.Path) {
	if proposed == nil {
		return
	}
	method, path, _ := strings.Cut(proposed.request, " ")
	p.line("    # REVIEW: %s.", commentText(proposed.warning))
	p.line("    # %s:", setting)
	p.line("    #   request: %s", scalar(method+" "+policy.WriteBelow(base, path)))
	for _, line := range proposed.settings {
		p.line("    #   %s", line)
	}
}

func (p *yamlWriter) credentials(places []string) {
	if len(places) > 0 {
		p.line("    credentials:")
	}
	for _, place := range places {
		p.line("      - %s", scalar(place))
	}
}

// refreshedTokens is for an upstream whose tokens expire.
func (p *yamlWriter) refreshedTokens() {
	p.line("    # REVIEW: a retry with a refreshed token is refused. If all calls are for one account, allow the retry:")
	p.line("    # tenant: single")
}
