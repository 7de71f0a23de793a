package proxy

import (
	"golang.org/x/net/http/httpguts"

	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// checkHeaderNames refuses what fasthttp lets by, such as a space in a name, on which servers disagree.
func checkHeaderNames(h wire.Header) error {
	for _, f := range h {
		if !httpguts.ValidHeaderFieldName(f.Name) {
			return problem.New(problem.BadRequest, "A header's name has a space or another character that HTTP does not allow there. Nothing was sent.")
		}
	}
	return nil
}
