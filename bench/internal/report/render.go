package report

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
)

// WriteText writes the tables for a terminal. A failure is left to the caller's error.
func (r *Report) WriteText(w io.Writer) error {
	var out strings.Builder
	fmt.Fprintf(&out, "\n%s.\nA figure is the median of the rounds, with their range.\n", r.Machine)
	for _, note := range r.Notes {
		fmt.Fprintln(&out, note)
	}
	for _, s := range r.measured() {
		table := terminal.NewTable(append([]string{""}, s.Columns...)...)
		for _, row := range s.Rows {
			cells := []string{row.Name}
			for _, column := range s.Columns {
				cells = append(cells, row.Figures[column].String())
			}
			table.Add(cells...)
		}
		fmt.Fprintf(&out, "\n%s: %s\n%s", s.Scenario, s.Title, table)
		for _, note := range s.Notes {
			fmt.Fprintln(&out, note)
		}
		for _, target := range s.Targets {
			fmt.Fprintln(&out, target)
		}
	}
	if r.Failure == "" {
		fmt.Fprintf(&out, "\n%s\n", r.Verdict())
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// measured leaves out a section that failed before its first round had ended.
func (r *Report) measured() []*Section {
	return slices.DeleteFunc(slices.Clone(r.Sections), func(s *Section) bool { return len(s.Rows) == 0 })
}

//go:embed *.tmpl
var templates embed.FS

// WriteHTML writes one page that needs no other file.
func (r *Report) WriteHTML(w io.Writer) error {
	return render(w, "page.tmpl", struct {
		*Report
		Measured []*Section
	}{r, r.measured()})
}

// WriteSVG writes the first section's plot.
func (r *Report) WriteSVG(w io.Writer) error {
	if len(r.measured()) == 0 {
		return errors.New("nothing was measured")
	}
	return render(w, "bars.tmpl", barsOf(r.measured()[0]))
}

func render(w io.Writer, name string, data any) error {
	t, err := template.New("").Funcs(template.FuncMap{"bars": barsOf, "line": lineOf}).ParseFS(templates, "*.tmpl")
	if err != nil {
		return err
	}
	return t.ExecuteTemplate(w, name, data)
}

// The plots' measures, which the templates share.
const (
	barsLeft, barsWidth, barsTop, barHeight  = 220, 460, 48, 28
	lineLeft, lineWidth, lineTop, lineHeight = 70, 650, 36, 200
)

// scale maps values from zero to a round number onto a length.
type scale struct{ step, top, length float64 }

type tick struct {
	At    int
	Label string
}

func scaleFor(most, length float64) scale {
	if most <= 0 {
		most = 1
	}
	step := math.Pow(10, math.Floor(math.Log10(most/2)))
	for _, factor := range []float64{1, 2, 5} {
		if most/(step*factor) <= 6 {
			step *= factor
			break
		}
	}
	return scale{step, math.Ceil(most/step) * step, length}
}

func (s scale) of(value float64) int { return int(math.Round(max(value, 0) / s.top * s.length)) }

func (s scale) ticks(origin, direction int) (ticks []tick) {
	for n := range int(math.Round(s.top/s.step)) + 1 {
		ticks = append(ticks, tick{origin + direction*s.of(float64(n)*s.step), number(float64(n) * s.step)})
	}
	return ticks
}

type bars struct {
	Title, Figure  string
	Height, Bottom int
	Ticks          []tick
	Bars           []bar
}

// bar is a median, with a whisker over the range of the rounds.
type bar struct {
	Name, Label        string
	Ours               bool
	Y, Width, From, To int
}

func barsOf(s *Section) bars {
	plot, most := bars{Title: s.Title, Figure: cmp.Or(s.Plot, s.Columns[0]), Bottom: barsTop + barHeight*len(s.Rows)}, 0.0
	for _, row := range s.Rows {
		most = max(most, slices.Max(row.Figures[plot.Figure]))
	}
	x := scaleFor(most, barsWidth)
	plot.Height, plot.Ticks = plot.Bottom+26, x.ticks(barsLeft, 1)
	for i, row := range s.Rows {
		rounds, peer := row.Figures[plot.Figure], strings.HasPrefix(row.Name, "nginx") || strings.HasPrefix(row.Name, "Fiber")
		plot.Bars = append(plot.Bars, bar{
			row.Name, number(rounds.Median()), !peer, barsTop + i*barHeight + barHeight/2,
			x.of(rounds.Median()), barsLeft + x.of(slices.Min(rounds)), barsLeft + x.of(slices.Max(rounds)),
		})
	}
	return plot
}

type line struct {
	Curve
	Across, Up []tick
	Points     string
}

func lineOf(c Curve) line {
	x, y := scaleFor(slices.Max(c.Xs), lineWidth), scaleFor(slices.Max(c.Ys), lineHeight)
	var points strings.Builder
	for i := range c.Xs {
		fmt.Fprintf(&points, "%d,%d ", lineLeft+x.of(c.Xs[i]), lineTop+lineHeight-y.of(c.Ys[i]))
	}
	return line{c, x.ticks(lineLeft, 1), y.ticks(lineTop+lineHeight, -1), points.String()}
}
