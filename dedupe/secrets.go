package dedupe

import (
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// maxSecretDigests bounds an effect's record, which a jar of cookies could fill.
const maxSecretDigests = 8

func (c *call) secretDigests() (digests []ledger.SecretDigest) {
	words := c.credentials.Words()
	for _, word := range words[:min(len(words), maxSecretDigests)] {
		digests = append(digests, c.engine.Ledger.DigestSecret(word))
	}
	return digests
}

// AddSecrets tells a scrubber what is secret about a stored effect: its credentials and the config's, wherever its
// messages repeat them, and the secrets that its answers brought.
func (e *Engine) AddSecrets(s *scrub.Scrubber, w ledger.Loaded) error {
	route, err := e.Route(w.Effect)
	if err != nil {
		return err
	}
	bindings, err := e.Bindings(w, route)
	if err != nil {
		return err
	}
	bindings.Call.AddSecrets(s)
	bindings.AddConfiguredSecrets(s)
	if present := e.Policy().Route(w.Route); present != nil { // it may name a credential that the effect's own route did not
		present.AddPathSecrets(s, bindings.Call.Path)
	}
	limits := e.Policy().Limits
	read := func(header wire.Header, raw []byte) payload.Body {
		body, _ := payload.Of(header, raw, int64(max(limits.RequestBody, limits.ResponseBody))) // else it is searched as it is
		e.addEchoes(s, w.Secrets, string(body.Content))
		for _, f := range header {
			e.addEchoes(s, w.Secrets, f.Value)
		}
		return body
	}
	read(w.Request.Header, w.Request.Body)
	e.addEchoes(s, w.Secrets, w.Request.Target)
	for _, answer := range w.Responses() {
		body := read(answer.Header, answer.Body)
		s.Learn(answer.Header, body)
		route.Upstream.AddListedSecrets(s, answer.Header, body)
	}
	return nil
}

func (e *Engine) addEchoes(s *scrub.Scrubber, digests []ledger.SecretDigest, text string) {
	for _, digest := range digests {
		s.AddMatching(text, digest.Length, func(candidate string) bool { return e.Ledger.DigestSecret(candidate) == digest })
	}
}
