package initconfig

import (
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
	"github.com/idempotency-sidecar/sidecar/internal/route/headers"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file finds the places of credentials, and keeps their values out of a draft.

// secrets knows every secret of the calls.
type secrets struct{ *scrub.Scrubber }

// learnSecrets also marks the secrets in the calls' paths.
func learnSecrets(calls []*observation) secrets {
	s := secrets{new(scrub.Scrubber)}
	for _, c := range calls {
		s.Learn(c.Request.Header, c.body)
		s.LearnQuery(c.Request.Query())
		if c.Response != nil && c.reason != aRead && c.reason != aModelCall { // a read's body is large, and the secrets that matter are sent later
			s.Learn(c.Response.Header, c.responseBody())
		}
	}
	for _, c := range calls {
		for i, shown := range s.Path(c.Origin.Host(), c.path) {
			c.isSecret = append(c.isSecret, shown != c.path[i])
		}
	}
	return s
}

// issuedTokens is true for the long texts in the responses to token requests.
func issuedTokens(calls []*observation) map[string]bool {
	tokens := map[string]bool{}
	for _, c := range filter(calls, func(c *observation) bool { return c.reason == aTokenRequest }) {
		visitTexts(c.got, 3, func(_ []string, text string) { tokens[text] = len(text) >= scrub.CredentialLength })
	}
	return tokens
}

// hasSecret reports whether a name from a call must stay out of the draft.
func (s secrets) hasSecret(text string) bool { return s.Text(text) != text }

// hasSecretHost goes by long labels only, since a test's password may well be "localhost".
func (s secrets) hasSecretHost(origin wire.Origin) bool {
	return slices.ContainsFunc(strings.Split(origin.Host(), "."), func(label string) bool { return len(label) >= scrub.TokenLength && s.hasSecret(label) })
}

// credentialsIn lists the places of the writes' credentials, besides the headers that the sidecar knows by their names.
func (s secrets) credentialsIn(writes []*observation) (places []string) {
	values := map[string][]string{}
	add := func(place, value string) {
		if !s.hasSecret(place) && !strings.ContainsAny(place, "*") && len(values[place]) < 2 && !slices.Contains(values[place], value) {
			values[place] = append(values[place], value)
		}
	}
	for _, c := range writes {
		isKnown := c.hasCredentialHeader()
		for _, f := range new(headers.Rules).Classify(c.Request.Header.Forwardable()).Context {
			if s.isCredentialHeader(f) {
				add("header."+f.Name, "")
				isKnown = true
			}
		}
		for p := range payload.Params(c.Request.Query()) {
			if scrub.IsSecretParameter(p.Name, p.Value) && !isKeyName(p.Name) && len(p.Value) >= scrub.CredentialLength {
				add("query."+p.Name, unlessCertain(p.Name, p.Value))
				isKnown = true
			}
		}
		if unknown := tape.MayBeCredentials(c.Request.Header); !isKnown && len(unknown) > 0 && isHeaderName(unknown[0].Name) {
			add("header."+unknown[0].Name, unknown[0].Value)
			isKnown = true
		}
		// Beside another credential, a secret in the body is what the call stores, such as a new user's password.
		if !isKnown && c.carried.protocol != wire.GraphQL && c.carried.protocol != wire.MCP {
			c.visitBodyCredentials(add)
		}
	}
	for place, seen := range values {
		if len(seen) == 1 { // a value that differs between calls is data, as in ?key=colour-of-the-day
			places = append(places, place)
		}
	}
	slices.Sort(places)
	return places
}

// unlessCertain gives "" for the value of a field whose name alone makes it a credential.
func unlessCertain(name, value string) string {
	if normal := normalizeName(name); normal == "key" || normal == "token" || normal == "code" || strings.Contains(normal, "password") || normal == "secret" {
		return value
	}
	return ""
}

func (c *parsedCall) hasCredentialHeader() bool {
	return len(new(headers.Rules).Classify(c.Request.Header.Forwardable()).Credentials) > 0
}

func (s secrets) isCredentialHeader(f wire.Field) bool {
	all := words(f.Name)
	isNamedSo := scrub.SecrecyOf(f.Name) == scrub.Secret || len(all) > 0 && slices.Contains([]string{"pin", "license", "licence"}, all[len(all)-1])
	return isHeaderName(f.Name) && !isKeyName(f.Name) && (isNamedSo || len(f.Value) >= scrub.TokenLength && s.Text(f.Value) == scrub.Hidden)
}

var (
	credentialFields  = strings.Fields("token apikey apitoken apisecret accesstoken accesskey authtoken authkey auth appkey appsecret secretkey clientsecret routingkey sessiontoken")
	credentialObjects = strings.Fields("auth authentication credentials")
)

func (c *observation) visitBodyCredentials(visit func(place, value string)) {
	body := c.sent
	if c.carried.protocol == wire.JSONRPC {
		body = member(body, "params")
	}
	visitTexts(body, 2, func(names []string, value string) {
		name := names[len(names)-1]
		isCredential := len(names) == 1 && slices.Contains(credentialFields, normalizeName(name)) && len(value) >= scrub.CredentialLength ||
			len(names) == 2 && slices.Contains(credentialObjects, normalizeName(names[0])) && scrub.SecrecyOf(name) != scrub.Public
		if isCredential && !strings.Contains(strings.Join(names, ""), ".") {
			visit("body."+strings.Join(names, "."), unlessCertain(name, value))
		}
	})
}
