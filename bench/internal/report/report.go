// Package report holds what a benchmark measured, and writes it as text, JSON, HTML and SVG.
package report

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

type Report struct {
	Command  string     `json:"command"`
	Machine  string     `json:"machine"`
	Began    time.Time  `json:"began"`
	Notes    []string   `json:"notes,omitempty"`
	Sections []*Section `json:"sections"`
	// Answered counts the orders that a caller got an answer for, which were all checked at the upstream.
	Answered int `json:"answered"`
	// Failure is empty if every check held.
	Failure string `json:"failure,omitempty"`
}

// New begins a report on this machine.
func New() *Report {
	machine := fmt.Sprintf("%s/%s, %d CPUs", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	about, _ := os.ReadFile("/proc/cpuinfo") // other systems go without the name
	for line := range strings.Lines(string(about)) {
		if field, name, _ := strings.Cut(line, ":"); strings.TrimSpace(field) == "model name" {
			machine += " (" + strings.TrimSpace(name) + ")"
			break
		}
	}
	return &Report{Machine: machine + ", shared with the load and the upstream", Began: time.Now().UTC().Truncate(time.Second), Sections: []*Section{}}
}

func (r *Report) Begin(scenario, title string) *Section {
	r.Sections = append(r.Sections, &Section{Scenario: scenario, Title: title})
	return r.Sections[len(r.Sections)-1]
}

func (r *Report) Verdict() string {
	switch {
	case r.Failure != "":
		return "FAILED: " + r.Failure
	case r.Answered == 0:
		return "Every check held."
	}
	return fmt.Sprintf("Every check held. Of %d answered effects, the upstream saw no duplicate, and none was lost.", r.Answered)
}

// WriteJSON has every round of every figure.
func (r *Report) WriteJSON(w io.Writer) error {
	out := json.NewEncoder(w)
	out.SetIndent("", "  ")
	return out.Encode(r)
}

// Section is one table, with its curves, notes and targets.
type Section struct {
	Scenario string   `json:"scenario"`
	Title    string   `json:"title"`
	Rows     []*Row   `json:"rows"`
	Curves   []Curve  `json:"curves,omitempty"`
	Notes    []string `json:"notes,omitempty"`
	Targets  []Target `json:"targets,omitempty"`
	// Columns names the figures in order. Plot is the one to draw, or else the first is.
	Columns []string `json:"-"`
	Plot    string   `json:"-"`
}

// Row is the figures of one proxy or setup, by name.
type Row struct {
	Name    string            `json:"name"`
	Figures map[string]Rounds `json:"figures"`
}

// Add records one round's value.
func (s *Section) Add(row, figure string, value float64) {
	r := s.row(row)
	if r == nil {
		r = &Row{row, map[string]Rounds{}}
		s.Rows = append(s.Rows, r)
	}
	if !slices.Contains(s.Columns, figure) {
		s.Columns = append(s.Columns, figure)
	}
	r.Figures[figure] = append(r.Figures[figure], value)
}

func (s *Section) row(name string) *Row {
	if i := slices.IndexFunc(s.Rows, func(r *Row) bool { return r.Name == name }); i >= 0 {
		return s.Rows[i]
	}
	return nil
}

// Ratios divides one row's figure by another's round by round. It is nil if either took no part.
func (s *Section) Ratios(figure, row, base string) (ratios Rounds) {
	if above, below := s.row(row), s.row(base); above != nil && below != nil {
		for round, value := range above.Figures[figure] {
			ratios = append(ratios, value/below.Figures[figure][round])
		}
	}
	return ratios
}

// Relate adds a column after a figure's, with each row's ratio to the base row, if there is one.
func (s *Section) Relate(figure, base, name string) {
	if s.row(base) == nil {
		return
	}
	s.Columns = slices.Insert(s.Columns, slices.Index(s.Columns, figure)+1, name)
	for _, r := range s.Rows {
		if r.Name != base {
			r.Figures[name] = s.Ratios(figure, r.Name, base)
		}
	}
}

func (s *Section) Note(format string, args ...any) {
	s.Notes = append(s.Notes, fmt.Sprintf(format, args...))
}

// Target is a figure beside the project's aim for it.
type Target struct {
	What  string  `json:"what"`
	Value float64 `json:"value"`
	// Bound is "at least" or "at most".
	Bound  string  `json:"bound"`
	Target float64 `json:"target"`
	Met    bool    `json:"met"`
}

func (s *Section) AtLeast(what string, value, target float64) {
	s.Targets = append(s.Targets, Target{what, value, "at least", target, value >= target})
}

func (s *Section) AtMost(what string, value, target float64) {
	s.Targets = append(s.Targets, Target{what, value, "at most", target, value <= target})
}

func (t Target) String() string {
	verdict := "missed"
	if t.Met {
		verdict = "met"
	}
	return fmt.Sprintf("Target %s: %s, %.4g (%s %g)", verdict, t.What, t.Value, t.Bound, t.Target)
}

// Curve is one figure against another.
type Curve struct {
	X  string    `json:"x"`
	Y  string    `json:"y"`
	Xs []float64 `json:"xs"`
	Ys []float64 `json:"ys"`
}

func (c *Curve) Add(x, y float64) { c.Xs, c.Ys = append(c.Xs, x), append(c.Ys, y) }

// Rounds are the measurements of one figure.
type Rounds []float64

// Median needs at least one round.
func (r Rounds) Median() float64 {
	sorted := slices.Sorted(slices.Values(r))
	return (sorted[(len(r)-1)/2] + sorted[len(r)/2]) / 2
}

// String gives the median and the range.
func (r Rounds) String() string {
	switch len(r) {
	case 0:
		return ""
	case 1:
		return number(r[0])
	}
	return fmt.Sprintf("%s (%s to %s)", number(r.Median()), number(slices.Min(r)), number(slices.Max(r)))
}

func (r Rounds) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]any{"median": r.Median(), "min": slices.Min(r), "max": slices.Max(r), "rounds": []float64(r)})
}

// number keeps about as many digits as a measurement has.
func number(value float64) string {
	switch size := math.Abs(value); {
	case size >= 20 || value == math.Trunc(value):
		return humanize.Comma(int64(math.Round(value)))
	case size >= 2:
		return strconv.FormatFloat(value, 'f', 1, 64)
	}
	return strconv.FormatFloat(value, 'f', 2, 64)
}
