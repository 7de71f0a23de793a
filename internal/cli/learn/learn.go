// Package learn is `sidecar learn`. It runs a program in observe mode on every host, and has `init` draft a config from its calls.
package learn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/initconfig"
	"github.com/idempotency-sidecar/sidecar/internal/cli/initconfig/openapi"
	"github.com/idempotency-sidecar/sidecar/internal/cli/run"
	"github.com/idempotency-sidecar/sidecar/internal/cli/scratch"
	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// Options say what to run, and where the draft goes.
type Options struct {
	run.Job
	// File is the config to write. If it is "", the draft goes to Out.
	File string
	Out  io.Writer
	// OpenAPI lists descriptions of the program's APIs. Save is a file for the recording, or "".
	OpenAPI []string
	Save    string
}

// Run runs the program, and writes a draft unless the program made no write.
func Run(ctx context.Context, o Options) error {
	if err := o.check(); err != nil {
		return err
	}
	dir, err := scratch.NewDir()
	if err != nil {
		return err
	}
	defer dir.Remove()
	session, exchanges, err := o.observe(ctx, dir)
	if err != nil {
		return err
	}
	calls := make([]initconfig.SeenCall, len(exchanges))
	for i, x := range exchanges {
		calls[i] = initconfig.SeenCall{Origin: x.Origin, Request: x.Request, Response: x.Response}
	}
	draft, err := initconfig.FromCalls(calls, o.OpenAPI, app.Compile)
	if err != nil {
		return err
	}
	if err := o.write(draft); err != nil {
		return err
	}
	cfg, err := config.Parse("the draft", []byte(draft.YAML))
	if err != nil {
		return err
	}
	for line := range strings.Lines(draft.Notes) {
		o.printf("%s", strings.TrimSpace(line))
	}
	o.reportDuplicates(ctx, dir, *cfg, exchanges)
	hasService := false
	for _, u := range cfg.Upstreams {
		hasService = hasService || !u.Value.Protocol.IsZero()
	}
	if o.save(cfg, session) && !hasService { // a service's calls are recorded in another form once it has a protocol
		o.printf("Next, read the draft, and prove it with: sidecar drill --tape %s -- PROGRAM", o.Save)
	} else {
		o.printf("Next, read the draft, and prove it with: sidecar drill -- PROGRAM")
	}
	return nil
}

// check finds what would fail only after the program had made its real calls.
func (o Options) check() error {
	if o.File != "" {
		if err := scratch.CheckNewFile(o.File); err != nil {
			return fmt.Errorf("the program was not run: %w. Print the draft with --stdout, or name another file with --config", err)
		}
	}
	if o.Save != "" {
		if err := scratch.CheckNewFile(o.Save); err != nil {
			return fmt.Errorf("the program was not run: %w", err)
		}
	}
	for _, file := range o.OpenAPI {
		if _, err := openapi.Load(file); err != nil {
			return fmt.Errorf("the program was not run: %w", err)
		}
	}
	return run.CheckProgram(o.Command)
}

// observe runs the program, and returns its HTTP calls.
func (o Options) observe(ctx context.Context, dir scratch.Dir) (*tape.Session, []*tape.Exchange, error) {
	file := filepath.Join(string(dir), "observe.yaml") // a file, so that variables such as SIDECAR_PROXY apply
	if err := os.WriteFile(file, []byte("upstreams: {}\n"), 0o600); err != nil {
		return nil, nil, err
	}
	cfg, err := config.Load(file, nil)
	if err != nil {
		return nil, nil, err
	}
	cfg.Mode.Value = "observe"
	session := &tape.Session{BodyLimit: int64(cfg.Limits.ResponseBody)}
	sidecar, err := dir.Start(ctx, cfg, app.Scratch{Hooks: intercept.Hooks{Send: session.Send}})
	if err != nil {
		return nil, nil, err
	}
	o.printf("Watching the program's calls. They are real, and none is stopped.")
	result, err := sidecar.LaunchWatched(ctx, o.Job)
	if err := errors.Join(err, sidecar.Stop()); err != nil {
		return nil, nil, err
	}
	exchanges, err := session.Exchanges()
	if err != nil {
		o.printf("The draft has only the first calls, because %v.", err)
	}
	isByBaseURL := func(c client.Count) bool { return c.Code == string(problem.NoUpstream) }
	if slices.ContainsFunc(slices.Concat(result.Report.Calls, result.Report.Unnamed), isByBaseURL) {
		return nil, nil, errors.New("the program calls an upstream by its name, under SIDECAR_URL, and only a config can say where that is. " +
			"Have the program call the API's own URL, which `sidecar run` guards too")
	}
	hasCalls := len(exchanges) > 0
	exchanges = slices.DeleteFunc(exchanges, func(x *tape.Exchange) bool { return x.Route != nil })
	if hasCalls && len(exchanges) == 0 {
		return nil, nil, errors.New("the program called only functions with @effect, which need no route. For it, a config with the one line `upstreams: {}` is enough")
	} else if !hasCalls {
		return nil, nil, scratch.NoCallError(result, o.Timeout)
	}
	o.reportEnd(result)
	return session, exchanges, nil
}

func (o Options) reportEnd(result run.Result) {
	switch {
	case result.TimedOut:
		o.printf("The program was still running after %s, and was ended (--timeout). The draft has its calls up to then.", o.Timeout)
	case result.Exit.Signal == 0 && result.Exit.Status != 0:
		o.printf("The program ended with status %d. The draft may lack the calls that it would have made next.", result.Exit.Status)
	}
	if hosts := result.Report.Names(run.Distrusted); len(hosts) > 0 {
		o.printf("The calls to %s were not seen, because a client did not trust the sidecar's CA. Have it trust the file in SSL_CERT_FILE.", run.JoinFirst(hosts))
	}
}

// save hides the credentials that the draft names. It only reports a failure, since the draft does not need the file.
func (o Options) save(draft *config.Config, session *tape.Session) (saved bool) {
	if o.Save == "" {
		return false
	}
	compiled, err := app.Compile(draft)
	var content []byte
	if err == nil {
		content, err = session.Encode(compiled)
	}
	if err == nil {
		err = scratch.SaveTape(o.Messages, o.Save, content)
	}
	if err != nil {
		o.printf("%s was not written: %v.", o.Save, err)
	}
	return err == nil
}

// write prints a draft that it cannot save, since the program's calls cannot be made again.
func (o Options) write(draft initconfig.Draft) error {
	var failure error
	if o.File != "" {
		failure = draft.Write(o.File)
		if failure == nil {
			o.printf("Wrote %s.", o.File)
			return nil
		}
	}
	_, err := io.WriteString(o.Out, draft.YAML)
	return errors.Join(failure, err)
}

func (o Options) printf(format string, args ...any) { scratch.Printf(o.Messages, format, args...) }
