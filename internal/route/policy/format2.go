package policy

import (
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/route/headers"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file compares a call with an effect that was stored in format 1 or 2. Such an effect's hashes
// cover a fixed list of credentials and no target header. Its stored request has all other headers as they were sent.

// Format2Principal is Principal as those formats computed it.
func (c *Call) Format2Principal() (texts []string) {
	listed, _ := c.listedCredentials()
	places := append([]location{{inHeader, "Authorization"}, {inHeader, "X-Api-Key"}, {inHeader, "Api-Key"}}, c.Route.Upstream.credentials...)
	for _, l := range places {
		value, found := wire.Header(listed).Lookup(l.String())
		if l.part == inHeader {
			value, found = c.Headers().Secrets.Lookup(l.name)
		}
		if id, signed := headers.AWSKeyID(value); signed {
			value = "AWS " + id
		}
		if found && l.part != inPath && !wire.SameName(l.String(), "header.Cookie") {
			texts = append(texts, l.String(), value)
		}
	}
	if cookies, found := c.Headers().Secrets.Lookup("cookie"); found && texts == nil {
		return []string{"header.Cookie", cookies}
	}
	return texts
}

// Format2Fingerprint is Fingerprint as those formats computed it. It reports false if there is no difference.
func (c *Call) Format2Fingerprint() (sum [32]byte, differs bool) {
	rules := c.Route.rules
	if c.body.Kind != payload.Multipart || len(rules.IgnoreInParts) == 0 {
		return sum, false
	}
	rules.IgnoreInParts = nil
	sum, err := c.fingerprintBy(&rules)
	return sum, err == nil
}

// HasFormat2CredentialsOf compares the credentials that Format2Principal leaves out. kept are the effect's
// encrypted credentials. Once they have been erased, its cookies can be compared only by their presence.
func (c *Call) HasFormat2CredentialsOf(stored *wire.Request, kept Credentials) bool {
	header := slices.Clone(stored.Header)
	for i, f := range header {
		if f.Value != scrub.Hidden {
			continue
		}
		value, _ := c.Headers().Secrets.Lookup(f.Name) // Format2Principal has compared it
		if cookies, found := wire.Header(kept).Lookup("header.Cookie"); found && wire.SameName(f.Name, "Cookie") {
			value = cookies
		} else if value == "" && wire.SameName(f.Name, "Cookie") {
			value = "session=erased"
		}
		header[i].Value = value
	}
	return slices.Equal(c.Route.headerRules.Classify(header).Credentials, c.Headers().Credentials)
}
