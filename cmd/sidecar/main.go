// Command sidecar is an HTTP proxy that makes an agent's retried calls happen once, and undoes its aborted runs.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/idempotency-sidecar/sidecar/internal/cli/run"
)

func main() {
	if err := rootCommand().Execute(); err != nil {
		exit, ok := errors.AsType[*run.Exit](err)
		if !ok {
			exit = &run.Exit{Status: 1, Err: err}
		}
		if exit.Err != nil {
			fmt.Fprintln(os.Stderr, "sidecar:", exit.Err)
		}
		exit.Now()
	}
}
