package demo

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
)

func report(out io.Writer, results []result) error {
	var text strings.Builder
	fmt.Fprintf(&text, "An agent books one trip: it checks the policy, freezes %d of a budget, books a\n", budget)
	text.WriteString("hotel and sends a mail. The numbers are what those services hold afterwards.\n")
	var wrongWithout, wrongWith int
	for i, r := range results {
		fmt.Fprintf(&text, "\n%d. %s\n", i+1, r.title)
		fmt.Fprintf(&text, "   %-19s  %6s  %8s  %5s\n", "", "frozen", "bookings", "mails")
		text.WriteString(row("without the sidecar", r.without, r.want) + row("with the sidecar", r.with, r.want))
		if r.without != r.want {
			wrongWithout++
		}
		if r.with != r.want {
			wrongWith++
		}
	}
	fmt.Fprintf(&text, "\nWrong without the sidecar: %d of %d. Wrong with it: %d of %d.\n", wrongWithout, len(results), wrongWith, len(results))
	text.WriteString("The agent's code was the same. The sidecar's config is examples/travel/sidecar.yaml.\n")
	_, err := io.WriteString(out, text.String())
	if wrongWith > 0 {
		return errors.Join(errors.New("the counts with the sidecar are wrong"), err)
	}
	return err
}

func row(label string, got, want counts) string {
	return fmt.Sprintf("   %-19s  %6d  %8d  %5d   %s\n", label, got.frozen, got.bookings, got.mails, verdict(got, want))
}

func verdict(got, want counts) string {
	if got == want {
		return "ok"
	}
	var harm []string
	if extra := got.frozen - want.frozen; extra > 0 {
		harm = append(harm, fmt.Sprintf("%d left frozen", extra))
	}
	if got.bookings > want.bookings {
		harm = append(harm, "extra booking")
	}
	if got.mails > want.mails {
		harm = append(harm, "extra mail")
	}
	return "WRONG: " + cmp.Or(strings.Join(harm, ", "), "the trip is not complete")
}
