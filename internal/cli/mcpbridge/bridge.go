// Package mcpbridge is `sidecar mcp`. It stands between an MCP client and a stdio server, asks the sidecar
// about each tool call, and carries the sidecar's requests to the server. All else goes straight through.
package mcpbridge

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/transport/mcp"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// stopGrace is how long a server has to end by itself, and then after SIGTERM.
const stopGrace = 2 * time.Second

// Job is one server.
type Job struct {
	Upstream string
	// Run, if set, is the run of calls that name none, as its header has it.
	Run     string
	Command []string
	// Env is the server's environment.
	Env []string
	// Find locates the sidecar. It is called again whenever the connection to the sidecar is lost.
	Find func(context.Context) (client.Client, error)

	In       io.Reader
	Out, Err io.Writer
}

type bridge struct {
	Job
	name     string
	place    string // the server's name to the sidecar
	toClient lines
	server   *server
	sidecar  atomic.Pointer[client.Client]
	attached atomic.Bool    // the sidecar can send requests to the server
	asking   sync.WaitGroup // the sidecar, about tool calls

	mu      sync.Mutex
	closing bool
}

// Run serves until the client or the server ends, or ctx does. Calls under way are first seen to their
// end, so that their results are on record for a retry. It gives the server's exit status.
func Run(ctx context.Context, job Job) (status int, err error) {
	b := &bridge{Job: job, name: rand.Text(), toClient: lines{to: job.Out}}
	b.place, err = serverName(job.Command)
	if err != nil {
		return 0, err
	}
	cmd := exec.Command(job.Command[0], job.Command[1:]...)
	cmd.Env, cmd.Stderr, cmd.WaitDelay = job.Env, job.Err, stopGrace
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return 0, err
	}
	stdout, output := io.Pipe()
	cmd.Stdout, b.server = output, newServer(stdin, &b.toClient)
	attachment, detach := context.WithCancel(context.WithoutCancel(ctx))
	defer detach()
	first, err := b.attach(ctx)
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, errors.Join(fmt.Errorf("the server cannot be started: %w", err), first.Close())
	}
	go b.stayAttached(attachment, first)
	tooLong := problem.New(problem.TooLarge, "A message is longer than %d MiB, and was not passed on.", mcp.LongestMessage>>20)
	serverEnded, clientEnded := make(chan struct{}), make(chan struct{})
	go func() {
		_ = cmd.Wait() // its state is read below
		_ = output.Close()
	}()
	go func() {
		eachLine(stdout, b.server.said, func() { _, _ = fmt.Fprintln(job.Err, "sidecar: the server:", tooLong) })
		b.server.ended()
		close(serverEnded)
	}()
	go func() {
		eachLine(job.In, b.fromClient, func() { _, _ = b.toClient.write(mcp.ParseErrorOf(tooLong).Answer()) })
		close(clientEnded)
	}()
	select {
	case <-ctx.Done():
	case <-clientEnded:
	case <-serverEnded:
	}
	b.mu.Lock()
	b.closing = true
	b.mu.Unlock()
	b.asking.Wait()
	b.server.finish()
	_ = stdin.Close()
	for _, stop := range []os.Signal{syscall.SIGTERM, os.Kill} {
		select {
		case <-serverEnded:
		case <-time.After(stopGrace):
			_ = cmd.Process.Signal(stop)
		}
	}
	<-serverEnded
	if status = cmd.ProcessState.ExitCode(); status < 0 {
		status = 1
	}
	return status, nil
}

func (b *bridge) fromClient(line []byte) {
	messages, batch, fault := mcp.Parse(line)
	if fault != nil {
		_, _ = b.toClient.write(fault.Answer())
		return
	}
	// Some servers end a line at a bare CR, and would find other messages in it than these.
	line = mcp.OneLine(bytes.TrimPrefix(line, []byte("\ufeff")))
	for _, m := range messages {
		b.server.heard(m)
	}
	if id := messages[0].Cancels(); id != "" && !batch && b.server.calls.cancel(id) {
		return
	} else if !slices.ContainsFunc(messages, func(m *mcp.Message) bool { return m.Tool != "" }) {
		b.server.pass(line, messages[0])
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closing {
		return
	}
	id := ""
	if !batch {
		if id = messages[0].ID(); !b.server.calls.begin(id) {
			_, _ = b.toClient.write(messages[0].Refuse(problem.New(problem.BadRequest, "Nothing was sent, because a call with this JSON-RPC id has not ended."), "refused"))
			return
		}
	}
	b.asking.Go(func() {
		answer, wanted := b.ask(line, messages, batch), false
		b.server.calls.end(id, func() {
			if wanted = answer != nil; !wanted {
				b.server.pass(line, messages[0])
			}
		})
		if wanted {
			_, _ = b.toClient.write(mcp.OneLine(answer))
		}
	})
}
