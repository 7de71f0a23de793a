package terminal

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// Progress prints a line for each phase of a long job. On a terminal it also draws a progress bar.
type Progress struct {
	Out io.Writer
	// Bytes is true if the units are bytes.
	Bytes bool
	bar   *progressbar.ProgressBar
}

// Begin starts a phase of so many units. A negative number means that the total is unknown.
func (p *Progress) Begin(title string, units int64) {
	p.End()
	_, _ = fmt.Fprintln(p.Out, title)
	if file, ok := p.Out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && units != 0 {
		p.bar = progressbar.NewOptions64(units, progressbar.OptionSetWriter(p.Out), progressbar.OptionClearOnFinish(),
			progressbar.OptionShowBytes(p.Bytes), progressbar.OptionSetRenderBlankState(true), progressbar.OptionThrottle(100*time.Millisecond))
	}
}

// Add counts units.
func (p *Progress) Add(units int) {
	if p.bar != nil {
		_ = p.bar.Add(units) // a bar that cannot be drawn is no reason to stop
	}
}

// Write counts bytes.
func (p *Progress) Write(done []byte) (int, error) {
	p.Add(len(done))
	return len(done), nil
}

// End removes the bar.
func (p *Progress) End() {
	if p.bar != nil {
		_ = p.bar.Finish()
		p.bar = nil
	}
}
