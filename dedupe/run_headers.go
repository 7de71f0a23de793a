package dedupe

import (
	"cmp"
	"strings"
	"unicode/utf8"

	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const (
	maxStepLength = 1024
	// RunUser begins a proxy user name that names a run.
	RunUser = "run-"
)

// RunAndStep reads where in which run a call says it is.
func RunAndStep(h wire.Header, proxyUser string) (run, step string, err error) {
	run, err = oneValue(h, wire.HeaderRun, wire.MaxRunLength)
	if user, ok := strings.CutPrefix(proxyUser, RunUser); ok && run == "" && err == nil {
		run, err = user, checkText("The run in the proxy's user name", user, wire.MaxRunLength)
	}
	step, stepErr := oneValue(h, wire.HeaderStep, maxStepLength)
	if err := cmp.Or(err, stepErr); err != nil {
		return "", "", err
	}
	return run, step, nil
}

func oneValue(h wire.Header, name string, longest int) (text string, err error) {
	for i, value := range h.Values(name) {
		value = wire.Unescape(value)
		if err := checkText("The header "+name, value, longest); err != nil {
			return "", err
		}
		if i > 0 && value != text {
			return "", problem.New(problem.BadRequest, "The header %s is repeated with different values. Send one.", name)
		}
		text = value
	}
	return text, nil
}

// CheckRun refuses what cannot be a run's id.
func CheckRun(id string) error { return checkText("A run's id", id, wire.MaxRunLength) }

func checkText(what, text string, longest int) error {
	if text == "" || !utf8.ValidString(text) || utf8.RuneCountInString(text) > longest {
		return problem.New(problem.BadRequest, "%s must have 1 to %d characters of UTF-8, percent-encoded if they are not ASCII.", what, longest)
	}
	return nil
}
