package render

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
)

// This file prints the admin API's choices as commands. Which there are, and what each does, is for the API to say.

// choicesText takes the effect that the choices are about, or nil for those of a run.
func choicesText(choices []admin.Choice, e *admin.Effect) string {
	if len(choices) == 0 {
		return ""
	}
	out := "\nWhat you can decide\n"
	for _, c := range choices {
		lines := []string{c.Consequence}
		if len(c.Needs) > 0 {
			lines = append(lines, "The undo needs these from the response: "+strings.Join(c.Needs, ", ")+".")
		}
		if c.Force != "" {
			lines = append(lines, "With --force: "+c.Force)
		}
		out += "  " + terminal.Safe(c.Label+": "+commandOf(c, e)) + "\n"
		for _, line := range lines {
			out += "    " + terminal.Safe(line) + "\n"
		}
	}
	return out
}

func commandOf(c admin.Choice, e *admin.Effect) string {
	if c.Run != "" {
		command := "sidecar runs " + c.Call
		if c.NeedsForce {
			command += " --force"
		} else if c.NeedsPartial {
			command += " --partial"
		}
		return command + " " + asArgument(c.Run)
	}
	command := "sidecar effects " + c.Call + " " + e.ID
	if c.Call != c.Name {
		command += " --as " + c.Name
	}
	if c.Name == "done" {
		command += " --body '<its response>'"
	}
	return fmt.Sprintf("%s --version %d", command, e.Version)
}

var plainArgument = regexp.MustCompile(`^[\w./:@+][\w./:@+=-]*$`)

// asArgument quotes a command's last argument for a POSIX shell, since a run's id is the agent's text and the command will be pasted.
func asArgument(text string) string {
	if plainArgument.MatchString(text) {
		return text
	}
	quoted := "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	if strings.HasPrefix(text, "-") {
		return "-- " + quoted
	}
	return quoted
}
