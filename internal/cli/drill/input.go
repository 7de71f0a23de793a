package drill

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
)

// maxInput is how much of standard input the program gets.
const maxInput = 64 << 20

// input gives every run of the program the same standard input. A terminal is kept for the drill's own questions.
type input struct {
	source     *os.File
	isTerminal bool
	begin      sync.Once
	lines      chan string

	mu      sync.Mutex
	arrived *sync.Cond
	content []byte
	isWhole bool
	// isTooLong is true if the source had more than maxInput.
	isTooLong bool
}

func newInput(source *os.File) *input {
	in := &input{source: source, isTerminal: term.IsTerminal(int(source.Fd())), lines: make(chan string)}
	in.arrived = sync.NewCond(&in.mu)
	return in
}

// open gives a file that has the input from its start. It does not wait for the input's end, which a pipe may never have.
func (in *input) open() (*os.File, error) {
	if in.isTerminal {
		return os.Open(os.DevNull)
	}
	in.begin.Do(func() { go in.collect() })
	reader, writer, err := os.Pipe()
	if err == nil {
		go in.feed(writer)
	}
	return reader, err
}

func (in *input) collect() {
	buffer := make([]byte, 32<<10)
	for isWhole := false; !isWhole; {
		n, err := in.source.Read(buffer)
		in.mu.Lock()
		in.content = append(in.content, buffer[:n]...)
		in.isTooLong = len(in.content) > maxInput
		isWhole = err != nil || in.isTooLong
		in.isWhole = isWhole
		in.mu.Unlock()
		in.arrived.Broadcast()
	}
}

func (in *input) feed(to *os.File) {
	defer func() { _ = to.Close() }()
	for sent := 0; ; {
		in.mu.Lock()
		for sent == len(in.content) && !in.isWhole {
			in.arrived.Wait()
		}
		next := in.content[sent:]
		in.mu.Unlock()
		if _, err := to.Write(next); err != nil || len(next) == 0 {
			return
		}
		sent += len(next)
	}
}

// check fails if the program has not been given all of the input.
func (in *input) check() error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.isTooLong {
		return fmt.Errorf("standard input is longer than %d MiB, the limit for a drill", maxInput>>20)
	}
	return nil
}

// ask puts a question on the terminal. Any answer but yes is no.
func (in *input) ask(ctx context.Context, out io.Writer, question string) bool {
	in.begin.Do(func() {
		go func() {
			defer close(in.lines)
			for scanner := bufio.NewScanner(in.source); scanner.Scan(); {
				in.lines <- strings.ToLower(strings.TrimSpace(scanner.Text()))
			}
		}()
	})
	_, _ = fmt.Fprintf(out, "sidecar: %s [y/N] ", terminal.Safe(question)) // a failed write cannot be reported anywhere
	select {
	case answer := <-in.lines:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}
