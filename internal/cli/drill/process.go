package drill

import (
	"context"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
)

// process runs the program against the stand-in, one launch at a time. Its children end with it.
type process struct {
	input   *input
	timeout time.Duration
	// ports are the only TCP ports that it may connect to, where the system can enforce that.
	ports []uint16

	output     tail
	hasHung    bool
	startError error

	mu      sync.Mutex
	running *exec.Cmd
}

func (p *process) run(ctx context.Context, cmd *exec.Cmd) error {
	stdin, err := p.input.open()
	if err != nil {
		p.startError = err
		return err
	}
	defer func() { _ = stdin.Close() }()
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = stdin, &p.output, &p.output, 200*time.Millisecond
	inOwnGroup(cmd)
	ended := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // it is never unlocked, so the confined thread ends with this goroutine
		ended <- p.runConfined(cmd)
	}()
	select {
	case err := <-ended:
		return err
	case <-time.After(p.timeout):
		p.hasHung = true
	case <-ctx.Done():
	}
	for {
		p.kill() // it may not have started yet
		select {
		case err := <-ended:
			return err
		case <-time.After(pollInterval):
		}
	}
}

func (p *process) runConfined(cmd *exec.Cmd) error {
	p.mu.Lock()
	p.startError = confineThread(p.ports)
	if p.startError == nil {
		p.startError = cmd.Start()
	}
	if p.startError != nil {
		p.mu.Unlock()
		return p.startError
	}
	p.running = cmd
	p.mu.Unlock()
	err := cmd.Wait()
	p.kill()
	return err
}

// kill ends the program and its children at once, if they are running.
func (p *process) kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running != nil {
		killGroup(p.running.Process)
		p.running = nil
	}
}

// tail keeps the end of a program's output. os/exec writes to it from one goroutine at a time.
type tail struct{ kept []byte }

func (t *tail) Write(p []byte) (int, error) {
	const size = 4 << 10
	t.kept = append(t.kept, p...)
	t.kept = t.kept[max(len(t.kept)-size, 0):]
	return len(p), nil
}

// quoteOutput gives the last lines of some output, for the end of an error. It gives "" for no output.
func quoteOutput(title, output string) string {
	const maxLines = 8
	if strings.TrimSpace(output) == "" {
		return ""
	}
	lines, quoted := strings.Split(strings.TrimSpace(output), "\n"), "\n"+title+":"
	for _, line := range lines[max(len(lines)-maxLines, 0):] {
		quoted += "\n  " + terminal.Safe(terminal.Truncate(strings.TrimRight(line, "\r"), 300))
	}
	return quoted
}
