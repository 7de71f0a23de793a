package run

import (
	"os"
	"path/filepath"

	"github.com/idempotency-sidecar/sidecar/internal/cli/autostart"
)

// This file learns from the packages that a program has ended in a framework's pause, which is no success.
// They write a file, since a process that is exiting cannot always make a request.

const pauseVariable = "SIDECAR_PAUSE_FILE"

func (s *session) watchForPause(env *Environment) (err error) {
	if s.UndoOnFailure {
		s.pauseFile, err = filepath.Abs(filepath.Join(autostart.Dir(s.Source.Config), "launch-paused-"+randomID()))
		env.set(s.pauseFile, pauseVariable)
	}
	return err
}

// takePause gives the reason why the program's work is not over, or "".
func (s *session) takePause() string {
	reason, _ := os.ReadFile(s.pauseFile) // there is no file unless it paused
	_ = os.Remove(s.pauseFile)
	return string(reason)
}
