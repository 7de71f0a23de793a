package initconfig

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file says which built-in profile is for an API.

// otherHosts are a profile's hosts besides that of its own url.
var otherHosts = map[string]*regexp.Regexp{
	"aws":      regexp.MustCompile(`^((sqs|sns|email|events)(-fips)?\.[a-z0-9-]+|([a-z0-9-]+\.)?queue)\.amazonaws\.com(\.cn)?$`),
	"paypal":   regexp.MustCompile(`^api(-m)?(\.sandbox)?\.paypal\.com$`),
	"sendgrid": regexp.MustCompile(`^api\.eu\.sendgrid\.com$`),
	"slack":    regexp.MustCompile(`^www\.slack\.com$`),
}

// ownURL is the url that a profile has unless a config gives another, or "" if it has no fixed host.
func ownURL(profile string) string {
	cfg, err := config.Parse("", fmt.Appendf(nil, "upstreams: {%[1]s: {profile: %[1]s}}", profile))
	if err != nil {
		return ""
	}
	return cfg.Upstreams[0].Value.URL.Value
}

// profileHosts maps the host of each profile's own url to the profile.
type profileHosts map[string]string

func loadProfileHosts() profileHosts {
	hosts := profileHosts{}
	for _, profile := range config.Profiles() {
		if own, err := url.Parse(ownURL(profile)); err == nil && own.Host != "" {
			hosts[own.Host] = profile
		}
	}
	return hosts
}

// profileOf is "" if no profile is for this host.
func (hosts profileHosts) profileOf(host string) string {
	for profile, pattern := range otherHosts {
		if pattern.MatchString(host) {
			return profile
		}
	}
	return hosts[host]
}

// profileAt gives the profile for a description with this server and title, or "".
func profileAt(server, title string) string {
	if profile, found := strings.CutSuffix(strings.ToLower(strings.TrimSuffix(title, ".")), " api"); found && slices.Contains(config.Profiles(), profile) {
		return profile
	}
	parsed, err := url.Parse(server)
	if err != nil {
		return ""
	}
	return loadProfileHosts().profileOf(parsed.Hostname())
}

// profileUse is a profile at one url.
type profileUse struct {
	name   string
	base   wire.Path
	policy *policy.Policy
	// credentials are those that the profile lists.
	credentials []string
}

// useProfile compiles a profile for an origin and a base path. It gives nil if they make no valid url.
func useProfile(name string, origin wire.Origin, base wire.Path) *profileUse {
	cfg, err := config.Parse("", fmt.Appendf(nil, "upstreams:\n  %[1]s:\n    profile: %[1]s\n    url: %s", name, scalar(urlOf(origin, base))))
	if err != nil {
		return nil
	}
	compiled, err := policy.Compile(cfg, policy.Environment{})
	if err != nil {
		return nil
	}
	use := &profileUse{name: name, base: base, policy: compiled}
	for _, place := range cfg.Upstreams[0].Value.Credentials {
		use.credentials = append(use.credentials, place.Value)
	}
	return use
}

// urlOf leaves out the scheme's own port.
func urlOf(origin wire.Origin, base wire.Path) string {
	ownPort := map[bool]string{true: ":443", false: ":80"}[origin.TLS]
	text := origin.Scheme() + "://" + strings.TrimSuffix(origin.Address, ownPort)
	for _, segment := range base {
		text += "/" + escape(segment)
	}
	return text
}
