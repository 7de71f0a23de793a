//go:build unix

package app

import (
	"os"
	"os/signal"
	"syscall"
)

// NotifyOfDrain sends a value to asked when AskToDrain is called for this process.
func NotifyOfDrain(asked chan<- os.Signal) { signal.Notify(asked, syscall.SIGUSR1) }

// AskToDrain has the sidecar with this process id stop after its delay.
func AskToDrain(pid int) error { return syscall.Kill(pid, syscall.SIGUSR1) }
