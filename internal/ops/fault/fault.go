// Package fault makes a send go wrong on purpose, for `sidecar drill` and `sidecar serve --faults`.
package fault

import (
	"io"
	"net/http"

	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Kind is what goes wrong.
type Kind string

const (
	// Lost breaks the connection after the upstream has acted.
	Lost Kind = "lost"
	// BadGateway replaces the response after the upstream has acted.
	BadGateway Kind = "502"
	// RateLimited answers in place of the upstream, which does not act.
	RateLimited Kind = "429"
	// Kill ends the program after the upstream has answered, and before the program sees the response.
	Kill Kind = "kill"
)

// Kinds lists every kind.
func Kinds() []Kind { return []Kind{Lost, BadGateway, RateLimited, Kill} }

// Strike makes one send with the fault. kill returns once the program has ended.
func (k Kind) Strike(send func() (*upstream.Answer, error), kill func()) (*upstream.Answer, error) {
	if k == RateLimited {
		return gatewayAnswer(http.StatusTooManyRequests), nil
	}
	answer, err := send()
	if err != nil {
		return nil, err
	}
	if k == Kill {
		kill()
		return answer, nil
	}
	if answer.Switched != nil {
		_ = answer.Switched.Close()
	} else {
		_ = answer.Body.Close()
	}
	if k == Lost {
		return nil, io.ErrUnexpectedEOF
	}
	return gatewayAnswer(http.StatusBadGateway), nil
}

func gatewayAnswer(status int) *upstream.Answer {
	return intercept.AnswerOf(&wire.Response{
		Status: status, Header: wire.Header{{Name: "Content-Type", Value: wire.NotFromService}}, Body: []byte(http.StatusText(status) + "\n"),
	})
}
