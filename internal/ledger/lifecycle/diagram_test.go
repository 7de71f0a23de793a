package lifecycle

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the generated parts of docs/architecture.md")

const architecturePage = "../../../docs/architecture.md"

// diagramOf draws a table in Mermaid. It leaves out the events that keep a state as it is.
func diagramOf[S interface {
	State | RunState
	Label() Label
}](table []Transition[S], states []constant) string {
	var page strings.Builder
	page.WriteString("```mermaid\nstateDiagram-v2\n  direction LR\n")
	for from := range S(len(states)) {
		for to := range S(len(states)) {
			var events []string
			for _, row := range table {
				if from != to && slices.Contains(row.From, from) && slices.Contains(row.To, to) {
					events = append(events, nameOf(row.Event))
				}
			}
			if events != nil {
				fmt.Fprintf(&page, "  %s --> %s: %s\n", states[from].name, states[to].name, strings.Join(events, ", "))
			}
		}
	}
	page.WriteString("```\n\n| State | Users see | Meaning |\n|---|---|---|\n")
	for state := range S(len(states)) {
		label, meaning := "", states[state].meaning
		if state.Label() != "" {
			label = "`" + string(state.Label()) + "`"
		}
		fmt.Fprintf(&page, "| %s | %s | %s. |\n", states[state].name, label, strings.ToUpper(meaning[:1])+meaning[1:])
	}
	return page.String()
}

func TestTheDiagramsAreThoseOfTheTables(t *testing.T) {
	page, err := os.ReadFile(architecturePage)
	if err != nil {
		t.Fatal(err)
	}
	fresh := string(page)
	for name, diagram := range map[string]string{
		"EffectTable": diagramOf(EffectTable, constantsOf[State](t)),
		"RunTable":    diagramOf(RunTable, constantsOf[RunState](t)),
	} {
		begin, end := "<!-- generated from "+name+" -->\n", "<!-- end of "+name+" -->"
		part := regexp.MustCompile("(?s)" + begin + ".*" + end)
		if !part.MatchString(fresh) {
			t.Fatalf("%s has no part for %s", architecturePage, name)
		}
		fresh = part.ReplaceAllLiteralString(fresh, begin+diagram+end)
	}
	if *update {
		err = os.WriteFile(architecturePage, []byte(fresh), 0o644)
	} else if fresh != string(page) {
		t.Error("docs/architecture.md is stale. Run: go test ./internal/ledger/lifecycle -update")
	}
	if err != nil {
		t.Fatal(err)
	}
}
