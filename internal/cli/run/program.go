package run

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

// The statuses that are not the program's own, as env and the shells use them.
const (
	statusFailed     = 125
	statusCannotRun  = 126
	statusNotFound   = 127
	statusFromSignal = 128
)

// Exit is an error with the status to exit with. Err is nil if all has been said.
type Exit struct {
	Status int
	Err    error
	// Signal is what ended the program, if one did.
	Signal syscall.Signal
}

// Now ends this process as the program ended. A shell's loop stops at Ctrl-C, and a service manager
// takes a stop for clean, only if the process dies of the signal itself.
func (e *Exit) Now() {
	dieOf(e.Signal)
	os.Exit(e.Status)
}

func (e *Exit) Error() string {
	if e.Err == nil {
		return fmt.Sprint("exit status ", e.Status)
	}
	return e.Err.Error()
}

// program is the user's command. It shares our files and process group, so a terminal, a pipeline
// and job control treat it as if it had been started directly.
type program struct {
	cmd     *exec.Cmd
	signals chan os.Signal
}

func findProgram(args []string) (*program, error) {
	path, err := exec.LookPath(args[0])
	if err != nil && !errors.Is(err, exec.ErrDot) { // a shell follows a relative entry in PATH too
		return nil, cannotRun(args[0], err)
	}
	cmd := &exec.Cmd{Path: path, Args: args, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, SysProcAttr: tied()}
	return &program{cmd: cmd, signals: make(chan os.Signal, 16)}, nil
}

func cannotRun(name string, err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return &Exit{Status: statusNotFound, Err: fmt.Errorf("the program %q was not found", name)}
	}
	if errors.Is(err, syscall.ENOEXEC) {
		return &Exit{Status: statusCannotRun, Err: fmt.Errorf("the program %q cannot be run: it is not built for this system, or is a script without a #! line", name)}
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return &Exit{Status: statusCannotRun, Err: fmt.Errorf("the program %q cannot be run: %w", name, err)}
}

// run passes signals on until the program ends, and gives its status.
func (p *program) run(env []string, started func(pid int)) (Exit, error) {
	// Linux ties a child to the thread that started it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for _, s := range passedSignals {
		if !signal.Ignored(s) { // as under nohup; the program is to inherit that
			signal.Notify(p.signals, s)
		}
	}
	// A closed stderr must not end us before the run is dealt with.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	p.cmd.Env = env
	if err := p.cmd.Start(); err != nil {
		return Exit{}, cannotRun(p.cmd.Args[0], err)
	}
	started(p.cmd.Process.Pid)
	ended := make(chan error, 1)
	go func() { ended <- p.cmd.Wait() }()
	for {
		select {
		case s := <-p.signals:
			if !hasItAlready(p.cmd.Process, s) {
				_ = p.cmd.Process.Signal(s) // it may have just ended
			}
		case err := <-ended:
			if p.cmd.ProcessState == nil {
				return Exit{}, err
			}
			if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return Exit{Status: statusFromSignal + int(status.Signal()), Signal: status.Signal()}, nil
			}
			return Exit{Status: p.cmd.ProcessState.ExitCode()}, nil
		}
	}
}

// patience ends when the user will wait no longer. The Ctrl-C that ended the program can reach us
// after the news of its end, so the signals of the first moment do not count.
func (p *program) patience(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	from := time.Now().Add(500 * time.Millisecond)
	go func() {
		for {
			select {
			case s := <-p.signals:
				if (s == os.Interrupt || s == syscall.SIGTERM) && time.Now().After(from) {
					cancel()
				}
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, cancel
}
