// Package launch builds the sidecar's binary and runs it as a child process, and a database beside it, for tests and benchmarks.
package launch

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const startTimeout = time.Minute

// Build compiles the binary into dir. The working directory must be inside the module.
func Build(ctx context.Context, dir string, flags ...string) (string, error) {
	binary := filepath.Join(dir, "sidecar")
	args := append(append([]string{"build", "-o", binary}, flags...), "github.com/idempotency-sidecar/sidecar/cmd/sidecar")
	if out, err := exec.CommandContext(ctx, "go", args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, out)
	}
	return binary, nil
}

// Environ is this process's environment without the variables that configure a sidecar, and with more.
// Its addresses are free ports, so that sidecars can run side by side.
func Environ(more ...string) []string {
	env := []string{"SIDECAR_LISTEN=127.0.0.1:0", "SIDECAR_ADMIN_LISTEN=127.0.0.1:0", "GORACE=atexit_sleep_ms=0"}
	for _, pair := range os.Environ() {
		if !strings.HasPrefix(pair, "SIDECAR_") && !strings.HasPrefix(pair, "OTEL_") {
			env = append(env, pair)
		}
	}
	return append(env, more...)
}

// Process is a running `sidecar serve`.
type Process struct {
	// Listen and Admin are the addresses that it reported when it was ready.
	Listen string `json:"listen"`
	Admin  string `json:"admin"`
	// Listens has the upstreams' own addresses, by name.
	Listens map[string]string `json:"listens"`

	cmd   *exec.Cmd
	ended chan struct{}
	err   error
}

// Start runs cmd, which must be `sidecar serve` or a program that runs it, and returns when the
// sidecar is ready. Its standard error goes to logFile, which is appended to.
func Start(cmd *exec.Cmd, logFile string) (*Process, error) {
	log, err := os.OpenFile(logFile, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	from, err := log.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, ended: make(chan struct{})}
	go func() {
		p.err = cmd.Wait()
		close(p.ended)
	}()
	written := func() io.Reader { return io.NewSectionReader(log, from, 1<<20) }
	for deadline := time.Now().Add(startTimeout); time.Now().Before(deadline); {
		for lines := bufio.NewScanner(written()); lines.Scan(); {
			if strings.Contains(lines.Text(), `"msg":"ready"`) && json.Unmarshal(lines.Bytes(), p) == nil {
				return p, nil
			}
		}
		select {
		case <-p.ended:
			out, _ := io.ReadAll(written())
			return nil, errors.Join(fmt.Errorf("the sidecar ended before it was ready:\n%s", out), p.err)
		case <-time.After(2 * time.Millisecond):
		}
	}
	p.Kill()
	return nil, errors.New("the sidecar did not become ready")
}

// PID is the child's process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Kill is kill -9, and returns when the process is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.ended
}

// Terminate sends SIGTERM, and does not wait.
func (p *Process) Terminate() { _ = p.cmd.Process.Signal(syscall.SIGTERM) }

// HangUp sends SIGHUP.
func (p *Process) HangUp() { _ = p.cmd.Process.Signal(syscall.SIGHUP) }

// Wait gives the process's exit status once it has ended. It kills one that does not end.
func (p *Process) Wait() error {
	select {
	case <-p.ended:
		return p.err
	case <-time.After(startTimeout):
		p.Kill()
		return errors.New("the sidecar did not stop")
	}
}

// Stop is Terminate and Wait.
func (p *Process) Stop() error {
	p.Terminate()
	return p.Wait()
}
