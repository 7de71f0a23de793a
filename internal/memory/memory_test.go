package memory

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

const mib = 1 << 20

func newBudget(t *testing.T, size int64) *Budget {
	return NewBudget(Options{Size: size, Scheduler: sched.System{}, SpillDir: t.TempDir(), CheckSpace: func() error { return nil }})
}

// fill takes all that a large hold can have, and the place outside the budget.
func fill(t *testing.T, b *Budget) (inside, outside *Hold) {
	t.Helper()
	inside, outside = b.NewHold(), b.NewHold()
	if !inside.TryGrowTo(b.options.Size/16*13+allowance) || !outside.TryGrowTo(10*b.options.Size) {
		t.Fatal("an empty budget refused a hold")
	}
	return inside, outside
}

func TestHoldsThatAllNeedMoreAreServedInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(t, 128*mib)
		var tasks sync.WaitGroup
		for range 12 {
			tasks.Go(func() {
				h := b.NewHold()
				defer h.Release()
				for _, size := range []int64{8 * mib, 30 * mib, 200 * mib} {
					if !h.GrowTo(size) {
						t.Errorf("a hold was refused %d bytes", size)
					}
					b.mu.Lock()
					if b.used > b.options.Size || len(b.outside) > 1 {
						t.Errorf("%d bytes are used, and %d holds are outside", b.used, len(b.outside))
					}
					b.mu.Unlock()
					time.Sleep(100 * time.Millisecond)
				}
			})
		}
		tasks.Wait()
		if b.used != 0 || len(b.outside)+len(b.waiting) != 0 {
			t.Errorf("in the end the budget is %+v", b)
		}
	})
}

func TestAFullBudgetRefusesCallsAndDelaysAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(t, 128*mib)
		fill(t, b)
		if b.NewHold().GrowTo(30 * mib) {
			t.Error("a large call was served")
		}
		for _, size := range []int64{mediumHold, smallHold, allowance} {
			if !b.NewHold().TryGrowTo(size) {
				t.Errorf("large holds have stopped one of %d bytes", size)
			}
		}
		answers := make(chan *Hold, 2)
		for range cap(answers) {
			go func() {
				h := b.NewHold()
				h.Demand(60 * mib)
				answers <- h
			}()
		}
		first := <-answers
		synctest.Wait()
		if first.Size() != 60*mib || len(answers) > 0 {
			t.Errorf("the first answer has %d bytes, and %d more went outside the budget with it", first.Size(), len(answers))
		}
		<-answers
	})
}

func TestABodyThatNobodyOwnsIsReleasedOnceItIsGarbage(t *testing.T) {
	b := newBudget(t, 16*mib)
	inside, outside := fill(t, b)
	inside.ReleaseWith(make([]byte, mib))
	outside.ReleaseWith(make([]byte, mib))
	if !b.NewHold().GrowTo(12 * mib) {
		t.Error("the memory never came back")
	}
}

func TestABufferKeepsEveryByteWhateverRunsOut(t *testing.T) {
	content := make([]byte, 5*mib+17)
	_, _ = rand.Read(content)
	for name, change := range map[string]func(*Options){
		"memory":        func(*Options) {},
		"the directory": func(o *Options) { o.SpillDir = filepath.Join(o.SpillDir, "missing") },
		"the disk": func(o *Options) {
			writes := 0
			o.CheckSpace = func() error {
				writes++
				if writes > 10 {
					return errors.New("it is full")
				}
				return nil
			}
		},
	} {
		for _, expected := range []int64{-1, int64(len(content))} {
			b := newBudget(t, 16*mib)
			dir := b.options.SpillDir
			change(&b.options)
			inside, outside := fill(t, b)
			h := b.NewHold()
			buffer := h.NewBuffer(expected)
			if err := buffer.Fill(iotest.HalfReader(bytes.NewReader(content)), 10*mib); err != nil || buffer.spill == nil {
				t.Fatalf("without %s: the error is %v, and the file %v", name, err, buffer.spill)
			}
			if file := buffer.spill.file; file != nil {
				written, _ := io.ReadAll(io.NewSectionReader(file, 0, 64))
				if len(written) != 64 || bytes.Contains(content, written) {
					t.Errorf("without %s: the file begins with %d bytes that are not encrypted", name, len(written))
				}
			}
			inside.Release()
			outside.Release()
			got, err := buffer.Bytes()
			left, _ := os.ReadDir(dir)
			h.Release()
			if err != nil || !bytes.Equal(got, content) || len(left) > 0 || b.used != 0 {
				t.Errorf("without %s: got %d bytes (error: %v), and %v and %d bytes are left", name, len(got), err, left, b.used)
			}
		}
	}
}
