package run

import (
	"cmp"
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

// Exit statuses that are not the program's own. They follow env(1) and the shells.
const (
	statusFailed     = 125
	statusCannotRun  = 126
	statusNotFound   = 127
	statusFromSignal = 128
)

// Exit is an error with an exit status. Err is nil if there is nothing more to print.
type Exit struct {
	Status int
	Err    error
	// Signal is what ended the program, if one did.
	Signal syscall.Signal
}

// Now ends this process the way the program ended, by the same signal if there was one.
// Only then does Ctrl-C stop a shell loop, and a service manager see a clean stop.
func (e *Exit) Now() {
	raise(e.Signal)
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
	cmd      *exec.Cmd
	signals  chan os.Signal
	timeout  time.Duration
	timedOut bool
	exec     func(*exec.Cmd) error
}

// killDelay is how long a program that has timed out has between SIGTERM and SIGKILL.
const killDelay = 3 * time.Second

// CheckProgram fails as Run would if the command cannot be found.
func CheckProgram(command []string) error {
	_, err := findProgram(Job{Command: command})
	return err
}

func findProgram(job Job) (*program, error) {
	args := job.Command
	path, err := exec.LookPath(args[0])
	if err != nil && !errors.Is(err, exec.ErrDot) { // a shell follows a relative entry in PATH too
		return nil, cannotRun(args[0], err)
	}
	cmd := &exec.Cmd{Path: path, Args: args, Stdin: cmp.Or(job.Stdin, os.Stdin), Stdout: cmp.Or(job.Stdout, os.Stdout), Stderr: os.Stderr, SysProcAttr: killWithParent()}
	return &program{cmd: cmd, signals: make(chan os.Signal, 16), timeout: job.Timeout, exec: job.Exec}, nil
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

// run starts the program, forwards signals to it until it ends, and returns its status.
func (p *program) run(env []string) (Exit, error) {
	p.cmd.Env = env
	if p.exec != nil {
		return p.exit(p.exec(p.cmd))
	}
	// Linux sends the parent-death signal when the thread that started the child exits.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for _, s := range forwardedSignals {
		if !signal.Ignored(s) { // the program must inherit an ignored signal, as under nohup
			signal.Notify(p.signals, s)
		}
	}
	// A closed stderr must not kill this process before it has ended the run.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if err := p.cmd.Start(); err != nil {
		return Exit{}, cannotRun(p.cmd.Args[0], err)
	}
	ended := make(chan error, 1)
	go func() { ended <- p.cmd.Wait() }()
	var deadline <-chan time.Time
	if p.timeout > 0 {
		deadline = time.After(p.timeout)
	}
	for {
		select {
		case s := <-p.signals:
			if !terminalDelivered(p.cmd.Process, s) {
				_ = p.cmd.Process.Signal(s) // it may have just ended
			}
		case <-deadline:
			if p.timedOut || p.cmd.Process.Signal(syscall.SIGTERM) != nil {
				_ = p.cmd.Process.Kill()
			}
			p.timedOut, deadline = true, time.After(killDelay)
		case err := <-ended:
			return p.exit(err)
		}
	}
}

// exit says how the program ended, given the error of waiting for it.
func (p *program) exit(err error) (Exit, error) {
	if p.cmd.ProcessState == nil {
		return Exit{}, cannotRun(p.cmd.Args[0], err)
	}
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return Exit{Status: statusFromSignal + int(status.Signal()), Signal: status.Signal()}, nil
	}
	return Exit{Status: p.cmd.ProcessState.ExitCode()}, nil
}

// untilInterrupt returns a context that ends at the next Ctrl-C or SIGTERM. It ignores signals for the first half second,
// because the Ctrl-C that ended the program can arrive after the program's exit was seen.
func (p *program) untilInterrupt(ctx context.Context) (context.Context, context.CancelFunc) {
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
