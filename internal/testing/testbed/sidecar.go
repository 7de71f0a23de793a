// Package testbed runs the real binary for tests, beside upstreams that count what reaches them.
package testbed

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/launch"
)

const binaryVariable = "TESTBED_BINARY"

// Main is the TestMain of a package that uses Binary. Under -race the binary has the detector too.
func Main(m *testing.M) int {
	dir, err := os.MkdirTemp("", "testbed")
	if err == nil {
		defer func() { _ = os.RemoveAll(dir) }()
		var flags []string
		if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
			flags = []string{"-race"}
		}
		var binary string
		binary, err = launch.Build(context.Background(), dir, flags...)
		if err == nil {
			err = os.Setenv(binaryVariable, binary)
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return m.Run()
}

// Binary is the path of the sidecar that Main built.
func Binary() string {
	// The test cache knows only the files that a test looks at. Without this, a pass would outlive a
	// change to the binary's source.
	_ = filepath.WalkDir("..", func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.HasPrefix(entry.Name(), ".git") {
			return fs.SkipDir
		}
		return err
	})
	return os.Getenv(binaryVariable)
}

// Sidecar is a folder with a config and a data directory, and the process that serves them.
type Sidecar struct {
	*launch.Process
	Dir string
	// Env is added to the environment of the next start or command.
	Env []string
	// Args are added to `serve`.
	Args []string
	// Wrapper, if set, is a program and its arguments to start the sidecar under.
	Wrapper []string

	t testing.TB
}

// New writes the config into a new folder. The test fails if the sidecar's log ever shows a data race or a panic.
func New(t testing.TB, config string) *Sidecar {
	t.Helper()
	s := &Sidecar{Dir: t.TempDir(), t: t}
	s.Configure(config)
	t.Cleanup(func() {
		if s.Process != nil {
			s.Kill()
		}
		log := s.Log()
		if strings.Contains(log, "DATA RACE") || strings.Contains(log, `"panic"`) || strings.Contains(log, "\npanic: ") {
			t.Error("the sidecar had a data race or a panic")
		}
		if t.Failed() {
			t.Logf("the end of the sidecar's log:\n%s", log[max(0, len(log)-8000):])
		}
	})
	return s
}

// Start is New and Serve.
func Start(t testing.TB, config string) *Sidecar {
	t.Helper()
	s := New(t, config)
	s.Serve()
	return s
}

// Configure replaces the config file. A running sidecar soon reloads it.
func (s *Sidecar) Configure(config string) {
	s.t.Helper()
	if err := os.WriteFile(filepath.Join(s.Dir, "sidecar.yaml"), []byte(config), 0o600); err != nil {
		s.t.Fatal(err)
	}
}

// Reload replaces the config file, and returns once the sidecar has taken or refused it.
func (s *Sidecar) Reload(config string) {
	s.t.Helper()
	s.Configure(config)
	s.Call("GET", "/_sidecar/upstreams", "").Is(s.t, 200, "")
}

// DataDir is the default data directory.
func (s *Sidecar) DataDir() string { return filepath.Join(s.Dir, "sidecar-data") }

// TryServe starts the process on free ports. The error of a start that is refused has its message.
func (s *Sidecar) TryServe() error {
	args := slices.Concat(s.Wrapper, []string{Binary(), "serve"}, s.Args)
	cmd := exec.CommandContext(s.t.Context(), args[0], args[1:]...)
	cmd.Dir, cmd.Env = s.Dir, launch.Environ(s.Env...)
	p, err := launch.Start(cmd, filepath.Join(s.Dir, "log"))
	if err == nil {
		s.Process = p
	}
	return err
}

// Serve is TryServe, which must succeed.
func (s *Sidecar) Serve() {
	s.t.Helper()
	if err := s.TryServe(); err != nil {
		s.t.Fatal(err)
	}
}

// Crash is kill -9 and a new start.
func (s *Sidecar) Crash() {
	s.t.Helper()
	s.Kill()
	s.Serve()
}

// Command runs the binary in the sidecar's folder, and gives all that it printed.
func (s *Sidecar) Command(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, Binary(), args...)
	cmd.Dir, cmd.Env = s.Dir, launch.Environ(s.Env...)
	if s.Process != nil && s.Admin != "" {
		cmd.Env = append(cmd.Env, "SIDECAR_ADMIN_LISTEN="+s.Admin)
	}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// Log is all that the sidecar has logged, over all its starts.
func (s *Sidecar) Log() string {
	content, _ := os.ReadFile(filepath.Join(s.Dir, "log"))
	return string(content)
}

// Eventually waits for a condition. Its limit only ends a test that would hang, and measures nothing.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
