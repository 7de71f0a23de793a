package app

import (
	"errors"
	"os"
)

// NotifyOfDrain does nothing, since Windows has no signal for it.
func NotifyOfDrain(chan<- os.Signal) {}

// AskToDrain always fails.
func AskToDrain(int) error { return errors.New("there is no signal for this on Windows") }
