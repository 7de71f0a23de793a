package drill

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
)

// checkRepeatable fails unless the clean run did what the recording did. Otherwise no later difference could be blamed on a fault.
func (d *drill) checkRepeatable(t *trial) error {
	s, made := t.standIn, map[string]int{}
	for _, a := range s.acts {
		made[a.write]++
		if a.isDuplicate {
			return differentCalls(t, fmt.Sprintf("it made the write %s more often than in the recording", a.write))
		}
	}
	switch {
	case t.program.hasHung:
		return withOutput(t, fmt.Sprintf("against the recording, the program was still running after %s, and was ended (--timeout).%s", d.Timeout, hints(t)))
	case s.missesServiceCall && d.recorded == nil:
		return errors.New("the tape has no call of " + terminal.Safe(strings.Join(s.missingWrites, ", ")) + ". A tape of `learn` or of an export cannot answer a route with a `protocol`. " +
			"Drill without --tape, and keep that recording with --save")
	case len(s.missingWrites) > 0:
		return differentCalls(t, "it made a write that the recording does not have")
	case t.status != 0:
		return withOutput(t, fmt.Sprintf("against the recording, the program ended with status %d, with no fault.%s", t.status, hints(t)))
	}
	for _, name := range slices.Sorted(maps.Keys(d.recorded)) {
		if made[name] < d.recorded[name] {
			return differentCalls(t, fmt.Sprintf("the write %s had %s in the recording, and has %d now", name, counted(d.recorded[name], "call"), made[name]))
		}
	}
	if len(s.acts) == 0 && d.recorded == nil {
		return withOutput(t, "the program made no write that is on the tape, so there is nothing to drill."+hints(t))
	}
	return nil
}

func differentCalls(t *trial, how string) error {
	return withOutput(t, "the program makes different calls on each run, so it cannot be drilled: "+how+"."+hints(t)+
		" If it keeps state between runs, such as a checkpoint, clear that with --reset COMMAND, and also before its next real run. If it chooses at random, give it a fixed seed.")
}

// hints names what the program could not reach.
func hints(t *trial) (text string) {
	if missing := t.standIn.missing; len(missing) > 0 {
		text = " The recording has no " + strings.Join(missing, ", no ") + "."
	}
	if refusals := t.standIn.refusals; len(refusals) > 0 {
		return text + " The sidecar's refusals were " + strings.Join(refusals, ", ") + "."
	}
	if t.status != 0 && canConfine() {
		text += " The program's own connections are blocked; if it needs one, such as to a database, add --allow HOST:PORT."
	}
	return text
}

func withOutput(t *trial, message string) error {
	return errors.New(terminal.Safe(message) + quoteOutput("The end of its output", string(t.program.output.kept)))
}
