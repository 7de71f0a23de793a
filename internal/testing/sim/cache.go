package sim

import (
	"fmt"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// cacheKind is how a cache before the lookups behaves.
type cacheKind int

const (
	noCache       cacheKind = iota
	obedientCache           // it heeds no-cache, and otherwise gives its copy with no Age
	stubbornCache           // it always gives its copy, with an Age
)

const cacheLifetime = 4 * time.Second

type cachedAnswer struct {
	answer *wire.Response
	at     time.Time
}

// throughCache gives the answer to a lookup, which fresh makes.
func (w *world) throughCache(req *wire.Request, fresh func() *wire.Response) *wire.Response {
	if w.cacheKind == noCache || w.cacheKind == obedientCache && req.Header.Get("Cache-Control") == "no-cache" {
		return fresh()
	}
	key := req.Target + req.Header.Get("Authorization")
	kept, found := w.cached[key]
	if !found || w.now.Sub(kept.at) > cacheLifetime {
		w.cached[key] = cachedAnswer{fresh(), w.now}
		return w.cached[key].answer
	}
	w.tally["lookups from a cache"]++
	answer := *kept.answer
	if w.cacheKind == stubbornCache {
		answer.Header = answer.Header.With("Age", fmt.Sprint(int(w.now.Sub(kept.at).Seconds())))
	}
	return &answer
}
