package render

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// Timeline formats a run, with its own events and those of its effects in time order.
func Timeline(run admin.RunDetail) string {
	type row struct {
		admin.Event
		subject string
	}
	rows := []row{{admin.Event{At: run.OpenedAt, What: "opened"}, "run"}}
	columns := []string{"#", "EFFECT", "STATE", "ROUTE", "CALL"}
	if slices.ContainsFunc(run.Effects, func(e admin.Effect) bool { return e.Savepoint != "" }) {
		columns = append(columns, "SAVEPOINT")
	}
	effects, number := terminal.NewTable(columns...), map[string]string{}
	for i, e := range run.Effects {
		number[e.ID] = fmt.Sprintf("%d %s", i+1, e.Route)
		savepoint := e.Savepoint
		if e.RolledBackBy != "" {
			savepoint += " (rolled back)"
		}
		effects.Add([]string{strconv.Itoa(i + 1), e.ID, stateText(e), e.Route, terminal.Truncate(e.Method+" "+e.Path, 60), savepoint}[:len(columns)]...)
		for _, event := range e.History {
			rows = append(rows, row{event, number[e.ID]})
		}
	}
	for _, event := range run.History {
		rows = append(rows, row{event, "run"})
	}
	slices.SortStableFunc(rows, func(a, b row) int { return a.At.Compare(b.At) })
	timeline := terminal.NewTable("TIME", "WHAT", "")
	for _, r := range rows {
		timeline.Add(fmt.Sprintf("%+.3fs", r.At.Sub(run.OpenedAt).Seconds()), r.subject, eventText(r.Event))
	}

	out := terminal.Safe(fmt.Sprintf("Run %s is %s. It opened at %s.", run.ID, run.State, formatTime(run.OpenedAt))) + "\n" + runNote(run.Run)
	if run.Waiting != "" {
		out += terminal.Safe("Waiting: "+run.Waiting+".") + "\n"
	}
	for _, rollback := range run.Rollbacks {
		out += terminal.Safe("A rollback has not finished: see run "+rollback+".") + "\n"
	}
	if len(run.Effects) > 0 {
		out += "\n" + effects.String()
	} else {
		out += "It has no effects on record.\n"
	}
	return out + "\n" + timeline.String() + leftovers(run, number) + choicesText(run.Choices, nil)
}

func runNote(run admin.Run) string {
	switch {
	case run.RollbackOf != "":
		return terminal.Safe(fmt.Sprintf("It is the rollback of savepoint %s in run %s.", run.Savepoint, run.RollbackOf)) + "\n"
	case run.Partial:
		return "The run was incomplete, and was committed as partial.\n"
	case run.IdleWith == ledger.SomethingToSend:
		return "The run is idle. Its deferred calls are not sent until you commit it.\n"
	case run.IdleWith == ledger.SomethingToUndo:
		return "The run is idle. Commit it to keep its effects, or abort it to undo them.\n"
	}
	return ""
}

// leftovers lists what the run's state alone does not tell. number names each effect as the timeline does.
func leftovers(run admin.RunDetail, number map[string]string) (out string) {
	if len(run.Failed) > 0 {
		out += "\nFailed calls\n" + callTable(run.Failed)
	}
	words := terminal.NewTable()
	for _, e := range run.Effects {
		if e.UpstreamSaid != "" {
			words.Add("", number[e.ID], e.UpstreamSaid)
		}
	}
	if said := words.String(); said != "" {
		out += "\nWhat the upstream said\n" + said
	}
	if len(run.Unguarded) > 0 {
		writes := terminal.NewTable()
		for _, w := range run.Unguarded {
			writes.Add("", w.Upstream, terminal.Truncate(w.Method+" "+w.Path, 100))
		}
		out += "\nUnguarded writes, which matched no route and which no abort undoes\n" + writes.String()
	}
	if len(run.NotUndone) > 0 {
		left := terminal.NewTable()
		for _, n := range run.NotUndone {
			left.Add("", number[n.Effect], n.Reason)
		}
		out += "\nNot undone\n" + left.String()
	}
	return out
}

func callTable(calls []problem.Call) string {
	t := terminal.NewTable()
	for _, c := range calls {
		t.Add("", cmp.Or(c.Effect, "-"), c.Route, c.Reason)
	}
	return t.String()
}

// Incomplete formats a commit's refusal with the calls that it names.
func Incomplete(run string, p *problem.Problem) string {
	return terminal.Safe(fmt.Sprintf("%s: Run %q was not committed, and is still open, because of these calls:", p.Code, run)) + "\n" + callTable(p.Calls) +
		"Retry or resolve those calls and commit again, or abort the run. To commit the run as it is and send its deferred calls, add --partial."
}

// Plan formats what an ending would do, which is "commit" or "abort".
func Plan(ending string, p admin.DryRun) string {
	one := map[string]string{"abort": "An abort", "commit": "A commit"}[ending]
	out := terminal.Safe("Run "+p.ID+" has no effects. "+one+" would only close it.") + "\n"
	if len(p.Plan) > 0 {
		t := terminal.NewTable("EFFECT", "ROUTE", "STATE", "ACTION", "")
		for _, m := range p.Plan {
			t.Add(m.Effect, m.Route, string(m.State), m.Action, m.Detail)
			t.Add("", "", "", "", "the call: "+m.Call)
			if m.Result != "" {
				t.Add("", "", "", "", "its result: "+m.Result)
			}
		}
		out = terminal.Safe(one+" of run "+p.ID+" would do this, in this order. Nothing was changed.") + "\n\n" + t.String()
	}
	command := "sidecar runs " + ending
	if len(p.Obstacles) > 0 {
		command += " --partial"
		out += "\nThe run is incomplete, so the commit needs --partial, because of these calls:\n" + callTable(p.Obstacles)
	}
	return out + "\nTo do this only if the run is still as shown:\n  " +
		terminal.Safe(command+" --plan "+p.Digest+" "+asArgument(p.ID)) + "\n"
}
