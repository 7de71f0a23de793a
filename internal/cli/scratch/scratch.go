// Package scratch runs a program against a sidecar inside this process, for `learn` and `drill`.
// That sidecar has free ports and an empty ledger, so it never meets the user's own.
package scratch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/autostart"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/run"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
)

// Dir is a temporary data directory. Sidecars that use it in turn share its CA, and each has a ledger of its own.
type Dir string

// NewDir makes a directory, which the caller must remove.
func NewDir() (Dir, error) {
	path, err := os.MkdirTemp("", "sidecar-scratch")
	return Dir(path), err
}

func (d Dir) Remove() { _ = os.RemoveAll(string(d)) } // the system clears what is left

// Sidecar is a running scratch sidecar.
type Sidecar struct {
	*app.Sidecar
	// Proxy and Admin are clients of its two addresses.
	Proxy, Admin client.Client

	source autostart.Source
	calls  atomic.Int64
}

const freePort = "127.0.0.1:0"

// Start starts a sidecar with the config's upstreams and routes. It does not change cfg.
func (d Dir) Start(ctx context.Context, cfg *config.Config, options app.Scratch) (*Sidecar, error) {
	own := *cfg
	own.Listen, own.Admin.Listen, own.Store.Dir = freePort, freePort, config.Path(d)
	own.Store.URL, own.Notify.URL, own.Upstreams = config.Text{}, config.Text{}, nil
	own.Access = config.Access{}
	for _, named := range cfg.Upstreams {
		named.Value = new(*named.Value)
		named.Value.Listen = ""
		own.Upstreams = append(own.Upstreams, named)
	}
	launching := own
	launching.Access = cfg.Access // the program gets none of those tokens
	s, answered := &Sidecar{source: autostart.Source{Config: &launching}}, options.Answered
	options.Answered = func(call intercept.Answered) {
		s.calls.Add(1)
		if answered != nil {
			answered(call)
		}
	}
	var err error
	s.Sidecar, err = app.Start(ctx, &own, nil, app.Testing{Scratch: &options}, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	token, err := app.AdminToken(string(d))
	if err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	launching.Listen = config.Address(s.Addr.String())
	s.Proxy = client.Client{Address: s.Addr.String(), Token: app.ProxyToken()}
	s.Admin = client.Client{Address: s.AdminAddr.String(), Token: token, IsAdmin: true}
	return s, nil
}

// Launch is `sidecar run` with this sidecar.
func (s *Sidecar) Launch(ctx context.Context, job run.Job) (run.Result, error) {
	job.Source, job.AllHosts, job.Quiet = s.source, true, true
	return run.Run(ctx, job)
}

// silenceNotice is how long a program may make no call before the user is told.
const silenceNotice = 20 * time.Second

// LaunchWatched is Launch for a run that the user watches. It says so when the program goes quiet.
func (s *Sidecar) LaunchWatched(ctx context.Context, job run.Job) (run.Result, error) {
	ended := make(chan struct{})
	defer close(ended)
	go func() {
		for seen := s.calls.Load(); ; seen = s.calls.Load() {
			select {
			case <-ended:
				return
			case <-time.After(silenceNotice):
			}
			if s.calls.Load() == seen {
				Printf(job.Messages, "The program is still running, and has made no call for %s. Ctrl-C ends it, and so does --timeout (%s).", silenceNotice, job.Timeout)
				return
			}
		}
	}()
	return s.Launch(ctx, job)
}

// NoCallError explains a launch in which no call reached an upstream.
func NoCallError(result run.Result, timeout time.Duration) error {
	const doctor = "If it does make calls, its client ignores the proxy variables; `sidecar doctor -- PROGRAM` says what to change"
	switch hosts := result.Report.Names(run.Distrusted); {
	case len(hosts) > 0:
		return fmt.Errorf("the program broke off TLS with %s, most likely because it does not trust the sidecar's CA. Have it trust the file in SSL_CERT_FILE", run.JoinFirst(hosts))
	case len(result.Report.Names(run.Refused)) > 0:
		return fmt.Errorf("the sidecar refused each of the program's calls: %s", run.Summary(append(result.Report.Calls, result.Report.Unnamed...)))
	case result.TimedOut:
		return fmt.Errorf("the program made no call, and was ended after %s (--timeout). It may wait for input, or for a request. %s", timeout, doctor)
	case result.Exit.Status != 0:
		return fmt.Errorf("the program made no call, and ended with status %d", result.Exit.Status)
	}
	return errors.New("the program ended, and made no call through the sidecar. " + doctor)
}

// Printf prints one of the sidecar's own messages among a program's output.
func Printf(w io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintln(w, "sidecar:", terminal.Safe(fmt.Sprintf(format, args...))) // a failed write cannot be reported anywhere
}
