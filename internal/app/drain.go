package app

import (
	"context"
	"os"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// WithDelayedDrain returns a context that also ends once delay has passed since a value came on asked.
//
// Kubernetes sends a sidecar container SIGTERM only when the agent has ended, which can be at the very end of the pod's
// grace period. But it runs the container's preStop hook at the beginning, and that hook can ask for this.
func (s *Sidecar) WithDelayedDrain(ctx context.Context, asked <-chan os.Signal, delay time.Duration) context.Context {
	ctx, drain := context.WithCancel(ctx)
	go func() {
		defer drain()
		select {
		case <-ctx.Done():
		case <-asked:
			s.engine.Log.Info("drain requested", "after", delay.String())
			sched.SleepUnless(ctx.Done(), delay)
		}
	}()
	return ctx
}
