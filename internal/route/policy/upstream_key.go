package policy

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file describes how an upstream deduplicates requests by itself.

// UpstreamKey says that the upstream deduplicates by a key.
type UpstreamKey struct {
	TTL           time.Duration
	ResendOnAbort bool

	at           location
	quoted       bool
	replayHeader string
}

func (c *compiler) upstreamKey(k *config.UpstreamKey) *UpstreamKey {
	key := &UpstreamKey{TTL: k.TTL.Std(), ResendOnAbort: k.OnAbort.Value == "resend", at: location{inBody, k.Field.Value}, quoted: k.Quoted}
	if !k.Header.IsZero() {
		key.at = location{inHeader, c.headerName(k.Header)}
	}
	if !k.ReplayHeader.IsZero() {
		key.replayHeader = c.headerName(k.ReplayHeader)
	}
	return key
}

// write puts the key in the request, in the form that the upstream takes.
func (k *UpstreamKey) write(req *wire.Request, key string) error {
	if k.quoted {
		if strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' }) {
			return errors.New("a quoted key can contain only printable ASCII characters")
		}
		key = strconv.Quote(key) // for those characters, Go's escapes are the ones in RFC 9651
	}
	return k.at.set(req, key, nil)
}

// In gives the key that a request has, or "". k may be nil.
func (k *UpstreamKey) In(req *wire.Request, limit int64) string {
	if k == nil {
		return ""
	} else if k.at.part == inHeader {
		return req.Header.Get(k.at.name)
	}
	body, _ := payload.Of(req.Header, req.Body, limit) // a body that cannot be read has no key
	key, _, _ := body.Get(k.at.name)
	return key
}

// IsStoredResponse reports whether the upstream says that it stored this response under the key. The
// response is then that of the only send that the upstream has executed.
func (r *Route) IsStoredResponse(response *wire.Response) bool {
	k := r.UpstreamKey
	return k != nil && k.replayHeader != "" && strings.EqualFold(response.Header.Get(k.replayHeader), "true") && !isTemporaryRejection(response)
}

// ForwardedKey gives the caller's key if a mark passes it on while the sidecar's key goes elsewhere in
// the request. The upstream compares the requests under that key, and the sidecar's key is part of them.
func (c *Call) ForwardedKey() string {
	route := c.Route
	header := location{inHeader, route.KeyHeader}
	if route.UpstreamKey == nil || route.UpstreamKey.at.equals(header) || !slices.ContainsFunc(route.marks, func(m mark) bool { return m.at.equals(header) }) {
		return ""
	}
	return c.Request.Header.Get(route.KeyHeader)
}

// SafeResend says which requests the upstream deduplicates by an id that the caller put in them.
type SafeResend struct {
	TTL  time.Duration
	when *expr
}

// AppliesTo reports whether the call has such an id. r may be nil.
func (r *SafeResend) AppliesTo(call *Call) bool {
	if r == nil {
		return false
	}
	holds, _ := r.when.evalBool(call.Bindings()) // an error is no evidence of an id
	return holds
}

// Covers reports whether the upstream will take the retry for a duplicate of the first request. The
// bytes are compared, because a fingerprint can be configured to ignore the id.
func (r *SafeResend) Covers(retry *Call, first *wire.Request) bool {
	return r.AppliesTo(retry) && first.Body != nil && first.Target == retry.Request.Target && bytes.Equal(first.Body, retry.Request.Body)
}
