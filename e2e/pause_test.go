//go:build unix

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestAnswersThatArriveDuringAPauseAreRecorded(t *testing.T) {
	t.Parallel()
	const calls, timeout = 40, 5 * time.Second
	routes := fmt.Sprintf("routes: [{name: order, match: POST /orders, timeout: %s}]", timeout)
	for _, scheme := range []string{"http", "https"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			release := make(chan struct{})
			api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
				select {
				case <-release:
				case <-r.Context().Done():
				}
				if n == 1 { // more than the socket holds
					testbed.Reply(w, http.StatusCreated, `"`+strings.Repeat("x", 8<<20)+`"`)
					return
				}
				testbed.Created(w, r, n)
			})
			config := api.Config(routes)
			if scheme == "https" {
				config = testbed.NewFront(t, api, connectHost).Config(connectHost, routes)
			}
			s := testbed.Start(t, config)
			answers := make([]testbed.Answer, calls)
			var waiting sync.WaitGroup
			for n := range calls {
				waiting.Go(func() { answers[n] = s.Call("POST", "/api/orders", fmt.Sprint(n)) })
			}
			testbed.Eventually(t, "all are sent", func() bool { return len(api.Seen("")) == calls })
			s.Freeze()
			time.Sleep(100 * time.Millisecond) // for the signal to arrive
			close(release)
			time.Sleep(timeout + 3*time.Second)
			s.Thaw()
			waiting.Wait()
			for n, a := range answers {
				a.Is(t, http.StatusCreated, "executed")
				if again := s.Call("POST", "/api/orders", fmt.Sprint(n)).Is(t, http.StatusCreated, "replayed"); again.Body != a.Body {
					t.Errorf("call %d is replayed with another body", n)
				}
			}
			if sent := len(api.Seen("")); sent != calls {
				t.Errorf("the upstream saw %d calls", sent)
			}
		})
	}
}

func TestAToolsResultThatArrivesDuringAPauseIsRecorded(t *testing.T) {
	const timeout = 3 * time.Second
	eachToolWay(t, toolWays[1:3], toolRoute+"    timeout: "+timeout.String()+"\n", func(t *testing.T, b toolBed) {
		s := b.connect()
		var pausing sync.WaitGroup
		defer pausing.Wait()
		pausing.Go(func() {
			for began := time.Now(); len(b.log.Lines()) == 0 && time.Since(began) < time.Minute; {
				time.Sleep(5 * time.Millisecond)
			}
			b.Freeze()
			defer b.Thaw()
			time.Sleep(100 * time.Millisecond) // for the signal to arrive
			log, err := os.OpenFile(string(b.log), os.O_APPEND|os.O_WRONLY, 0)
			if err == nil {
				_, err = log.WriteString("go on\n") // the tool waits for any new line
				_ = log.Close()
			}
			if err != nil {
				t.Error(err)
			}
			time.Sleep(timeout + 2*time.Second)
		})
		b.order(s, "waits", "executed")
		b.order(s, "waits", "replayed")
		b.did("waiting", "go on", "order waits")
	})
}
