package tape

import (
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/route/headers"
	"github.com/idempotency-sidecar/sidecar/internal/route/likeness"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file finds the secrets of a session, whose calls need not have had a route or an upstream.

// MayBeCredentials lists the headers of a request that have an unknown name and a random value.
func MayBeCredentials(header wire.Header) wire.Header {
	return slices.DeleteFunc(slices.Clone(new(headers.Rules).Classify(header.Forwardable()).Context), func(f wire.Field) bool {
		words := scrub.Words(f.Name)
		return !likeness.IsRandomKey(f.Value) || slices.ContainsFunc(words, func(w string) bool { return w == "id" || w == "idempotency" || w == "idempotence" })
	})
}

// learnFrom takes p's word on credentials, also if the call was made under another config.
func (s entryWriter) learnFrom(p *policy.Policy, x *Exchange) {
	upstreams := p.UpstreamsAt(x.Origin, x.Request.Path())
	calls := policy.Candidates(upstreams, x.Request)
	for _, up := range upstreams {
		if call := up.UnguardedCall(x.Request, wire.Position{}); call != nil && len(calls) == 0 {
			calls = append(calls, call)
		}
	}
	for _, call := range calls {
		call.AddSecrets(s.Scrubber)
	}
	for _, f := range MayBeCredentials(x.Request.Header) {
		s.Add(f.Value)
	}
	s.LearnQuery(x.Request.Query())
	s.learn(upstreams, x.Request.Header, x.Request.Body)
	if x.Response != nil {
		s.learn(upstreams, x.Response.Header, x.Response.Body)
	}
}

func (s entryWriter) learn(upstreams []*policy.Upstream, header wire.Header, raw []byte) {
	body, _ := payload.Of(header, raw, s.limit) // else it is searched as it is
	s.Learn(header, body)
	for _, up := range upstreams {
		up.AddListedSecrets(s.Scrubber, header, body)
	}
}
