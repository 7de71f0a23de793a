package compensation_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/testing/enginetest"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
)

// These tests run on a simulated clock, so their times are exact.

const twoUpstreams = `notify: {url: "http://pager.invalid/notices"}
upstreams: {a: {url: "http://a.invalid"}, b: {url: "http://b.invalid"}}
defaults:
  mark: {header.X-Effect: "${effect.id}"}
routes:
  - {name: a-mail, upstream: a, match: POST /mails, defer: true}
  - {name: b-mail, upstream: b, match: POST /letters, defer: true}
  - {name: ticket, upstream: a, match: POST /tickets}
  - name: a-book
    upstream: a
    match: POST /bookings
    undo: &undo {request: "DELETE /bookings/${response.body.id}"}
    lookup: &lookup
      request: GET /bookings?effect=${effect.id}
      found: size(lookup.body.items) > 0
      result: lookup.body.items[0].booking
      owned: true
  - {name: b-book, upstream: b, match: POST /rooms, undo: *undo, lookup: *lookup}
  - {name: locked, upstream: a, match: POST /seats, undo: *undo, lock: seats}
  - name: charge
    upstream: a
    match: POST /charges
    upstream_key: {header: Idempotency-Key, ttl: 1h}
    undo: {request: POST /refunds, repeatable: true}
`

var hangs = reply{Err: enginetest.Lost.Err, Delay: 2 * time.Minute}

func isFor(host string, req upstream.Request) bool { return req.Origin.Host() == host+".invalid" }

// failAt has one host give this reply to every request.
func failAt(s *sidecar, host string, failure reply) {
	s.Upstream.Intercept(func(req upstream.Request) (reply, bool) { return failure, isFor(host, req) })
}

// openRuns makes runs that each have one call, and gives their ids.
func openRuns(s *sidecar, request string, n int) (ids []string) {
	for i := range n {
		ids = append(ids, fmt.Sprint(request, i))
		s.Call(request, `{}`, run, ids[i])
	}
	return ids
}

func abortAll(s *sidecar, ids []string) {
	for _, id := range ids {
		s.Must(s.Runs.Abort(id, byTest))
	}
}

func wantAll(s *sidecar, ids []string, want string) {
	for _, id := range ids {
		s.WantRun(id, want)
	}
}

// received lists the bodies of the requests whose line begins so.
func received(s *sidecar, prefix string) (bodies []string) {
	synctest.Wait()
	for _, req := range s.Upstream.Received() {
		if strings.HasPrefix(req.Method+" "+req.Target, prefix) {
			bodies = append(bodies, string(req.Body))
		}
	}
	return bodies
}

func wantCount(t *testing.T, s *sidecar, prefix string, want int) {
	t.Helper()
	if got := len(received(s, prefix)); got != want {
		t.Errorf("%s arrived %d times, want %d", prefix, got, want)
	}
}

func wantOverdue(t *testing.T, s *sidecar, want int) {
	t.Helper()
	backlog, err := ledger.Read(s.Engine.Ledger, (*ledger.View).Backlog)
	if err != nil || backlog.Overdue != want {
		t.Errorf("%d runs are overdue, want %d: %v", backlog.Overdue, want, err)
	}
}

// rateLimit serves so many requests to a host in each second, and counts those that it refuses.
type rateLimit struct {
	host, retryAfter        string
	perSecond               int
	second, served, refused int
}

func (l *rateLimit) intercept(req upstream.Request) (reply, bool) {
	if now := int(time.Now().Unix()); now != l.second {
		l.second, l.served = now, 0
	}
	if !isFor(l.host, req) {
		return reply{}, false
	}
	l.served++
	if l.served <= l.perSecond {
		return reply{Status: 200, Delay: 20 * time.Millisecond}, true
	}
	l.refused++
	return reply{Status: 429, RetryAfter: l.retryAfter, Delay: 20 * time.Millisecond}, true
}

func TestAbortsAndCommitsOutlastAnOutage(t *testing.T) {
	enginetest.Run(t, twoUpstreams, func(t *testing.T, s *sidecar) {
		aborts, commits := openRuns(s, book, 200), openRuns(s, mail, 20)
		tries := 0
		s.Upstream.Intercept(func(upstream.Request) (reply, bool) {
			tries++
			return enginetest.Unreachable, true
		})
		abortAll(s, aborts)
		for _, id := range commits {
			s.Must(s.Runs.Commit(id, compensation.CommitOptions{}))
		}
		time.Sleep(3 * time.Minute)
		for id, state := range map[string]string{aborts[199]: "undoing: undoing", commits[19]: "committing: held"} {
			if got := s.WantRun(id, state).Waiting; !strings.Contains(got, "upstream a") || !strings.Contains(got, "connection refused") {
				t.Errorf("run %s waits for %q", id, got)
			}
		}
		s.Upstream.Intercept(nil)
		if tries > dedupe.DefaultConcurrency+30 {
			t.Errorf("the upstream was tried %d times while it was down", tries)
		}
		time.Sleep(11 * time.Second)
		wantAll(s, aborts, "undone: undone")
		wantAll(s, commits, "committed: done")
		wantCount(t, s, "DELETE", 200)
		wantCount(t, s, mail, 20)
		wantCount(t, s, "POST /notices", 0)
	})
}

func TestWorkIsTriedForADayAndReportedAfterFiveMinutes(t *testing.T) {
	enginetest.Run(t, twoUpstreams, func(t *testing.T, s *sidecar) {
		s.Call(book, `{}`, run, "abort")
		s.Call(mail, `{}`, run, "commit")
		failAt(s, "a", enginetest.Unreachable)
		s.Must(s.Runs.Abort("abort", byTest))
		s.Must(s.Runs.Commit("commit", compensation.CommitOptions{}))
		time.Sleep(5*time.Minute - time.Second)
		wantCount(t, s, "POST /notices", 0)
		wantOverdue(t, s, 0)
		s.Stop()
		s.Start()
		time.Sleep(24*time.Hour - 6*time.Minute)
		s.WantRun("abort", "undoing: undoing")
		s.WantRun("commit", "committing: held")
		wantOverdue(t, s, 2)
		notices := received(s, "POST /notices")
		if len(notices) != 2 || slices.ContainsFunc(notices, func(n string) bool {
			return !strings.Contains(n, `"event":"waiting"`) || !strings.Contains(n, "connection refused")
		}) {
			t.Errorf("the notices are %q, want one for each run that says what it waits for", notices)
		}
		time.Sleep(3 * time.Minute)
		s.WantRun("commit", "stuck: stuck")
		loaded, err := s.Engine.Ledger.Load(s.WantRun("abort", "stuck: stuck").Effects[0].ID)
		s.Must(err)
		if h := loaded.History; len(h) > 12 || h.Last("done").What == "" {
			t.Errorf("a day of retries has left this history: %v", h)
		}
		wantCount(t, s, "POST /notices", 4)
	})
}

func TestAHangingUpstreamDelaysNoOther(t *testing.T) {
	for name, load := range map[string]func(*sidecar){
		"aborts": func(s *sidecar) {
			ids := openRuns(s, book, 1100)
			failAt(s, "a", hangs)
			abortAll(s, ids)
		},
		"aborts under one lock": func(s *sidecar) {
			ids := openRuns(s, "POST /seats", 1100)
			failAt(s, "a", hangs)
			abortAll(s, ids)
		},
		"lookups": func(s *sidecar) {
			failAt(s, "a", enginetest.Lost)
			openRuns(s, book, 600)
			failAt(s, "a", hangs)
		},
	} {
		t.Run(name, func(t *testing.T) {
			enginetest.Run(t, twoUpstreams, func(t *testing.T, s *sidecar) {
				load(s)
				time.Sleep(5 * time.Second)
				if n := len(received(s, "DELETE")) + len(received(s, lookUp)); n == 0 || n > dedupe.DefaultConcurrency {
					t.Errorf("%d requests wait for the hanging upstream", n)
				}
				s.Call("POST /rooms", `{}`, run, "abort")
				s.Call("POST /letters", `{}`, run, "commit")
				s.Upstream.Script("POST /rooms", enginetest.Lost)
				s.Upstream.Script(lookUp, found)
				s.Want("outcome-unknown", s.Call("POST /rooms", `{}`, run, "open"))
				s.Must(s.Runs.Abort("abort", byTest))
				s.Must(s.Runs.Commit("commit", compensation.CommitOptions{}))
				time.Sleep(2 * time.Second)
				s.WantRun("abort", "undone: undone")
				s.WantRun("commit", "committed: done")
				s.WantRun("open", "open: done")
			})
		})
	}
}

func TestParkedRunsEndToo(t *testing.T) {
	enginetest.Run(t, twoUpstreams, func(t *testing.T, s *sidecar) {
		s.Stop()
		s.Sleepers = new(2)
		s.Start()
		ids := append(openRuns(s, book, 100), openRuns(s, "POST /seats", 10)...)
		s.Upstream.Intercept(func(upstream.Request) (reply, bool) { return reply{Status: 200, Delay: time.Second}, true })
		abortAll(s, ids)
		time.Sleep(20 * time.Second)
		wantAll(s, ids, "undone: undone")
		wantCount(t, s, "DELETE", 110)
	})
}

func TestUndosKeepToARateLimit(t *testing.T) {
	enginetest.Run(t, twoUpstreams, func(t *testing.T, s *sidecar) {
		ids, limit := openRuns(s, book, 600), &rateLimit{host: "a", perSecond: 50, retryAfter: "1"}
		s.Upstream.Intercept(limit.intercept)
		abortAll(s, ids)
		time.Sleep(13 * time.Second)
		wantAll(s, ids, "undone: undone")
		if limit.refused > 100 {
			t.Errorf("600 undos got %d answers of 429", limit.refused)
		}
	})
}

func TestAFailingUndoDelaysNoOther(t *testing.T) {
	enginetest.Run(t, twoUpstreams, func(t *testing.T, s *sidecar) {
		s.Call("POST /seats", `{}`, run, "failing")
		s.Upstream.Intercept(func(req upstream.Request) (reply, bool) {
			return reply{Status: 429, RetryAfter: "60"}, req.Message.Target == "/bookings/1"
		})
		s.Must(s.Runs.Abort("failing", byTest))
		time.Sleep(61 * time.Second) // until its second failure, the upstream's word counts for all
		ids := append(openRuns(s, book, 50), openRuns(s, "POST /seats", 2)...)
		abortAll(s, ids)
		time.Sleep(time.Second)
		wantAll(s, ids, "undone: undone")
		s.WantRun("failing", "undoing: undoing")
	})
}

func TestNoticesKeepToTheWebhooksLimit(t *testing.T) {
	for retryAfter, within := range map[string]time.Duration{"1": 32 * time.Second, "": 36 * time.Second} {
		t.Run("Retry-After "+retryAfter, func(t *testing.T) {
			enginetest.Run(t, twoUpstreams, func(t *testing.T, s *sidecar) {
				limit := &rateLimit{host: "pager", perSecond: 1, retryAfter: retryAfter}
				s.Upstream.Script("POST /tickets", slices.Repeat([]reply{enginetest.Lost}, 30)...)
				s.Upstream.Intercept(limit.intercept)
				openRuns(s, "POST /tickets", 30)
				time.Sleep(within)
				if taken := len(received(s, "POST /notices")) - limit.refused; taken != 30 {
					t.Errorf("%d of 30 notices were taken, and %d refused", taken, limit.refused)
				}
			})
		})
	}
}

func TestARefusedNoticeDelaysNoOther(t *testing.T) {
	enginetest.Run(t, twoUpstreams, func(t *testing.T, s *sidecar) {
		s.Upstream.Script("POST /tickets", enginetest.Lost, enginetest.Lost)
		s.Upstream.Intercept(func(req upstream.Request) (reply, bool) {
			return reply{Status: 400}, strings.Contains(string(req.Message.Body), "refused")
		})
		s.Call("POST /tickets", `{}`, run, "refused")
		time.Sleep(10 * time.Minute)
		s.Call("POST /tickets", `{}`, run, "later")
		if !slices.ContainsFunc(received(s, "POST /notices"), func(n string) bool { return strings.Contains(n, "later") }) {
			t.Error("the later notice has not been sent")
		}
	})
}

func TestALookupOutlastsAnOutage(t *testing.T) {
	enginetest.Run(t, twoUpstreams, func(t *testing.T, s *sidecar) {
		s.Upstream.Script(book, enginetest.Lost, enginetest.Lost)
		s.Call(book, `{}`, run, "aborted")
		s.Call(book, `{}`, run, "open")
		failAt(s, "a", reply{Status: 502})
		s.Must(s.Runs.Abort("aborted", byTest))
		time.Sleep(3 * time.Hour)
		s.WantRun("aborted", "undoing: unknown")
		s.Upstream.Script(lookUp, found, found, found)
		s.Upstream.Intercept(nil)
		time.Sleep(90 * time.Second)
		s.WantRun("aborted", "undone: undone")
		s.WantRun("open", "open: done")
	})
}

func TestARefundInDoubtIsNotRepeatedOnceItsKeyMayBeForgotten(t *testing.T) {
	enginetest.Run(t, twoUpstreams, func(t *testing.T, s *sidecar) {
		s.Call("POST /charges", `{}`, run, "r")
		failAt(s, "a", reply{Status: 502})
		s.Must(s.Runs.Abort("r", byTest))
		time.Sleep(58 * time.Minute)
		s.WantRun("r", "undoing: undoing")
		tried := len(received(s, "POST /refunds"))
		s.Upstream.Intercept(nil)
		time.Sleep(2 * time.Minute)
		s.WantRun("r", "stuck: stuck")
		if err := s.Runs.Retry("r", false, byTest); err == nil || !strings.Contains(err.Error(), "forgotten") {
			t.Errorf("a retry without force gave %v", err)
		}
		wantCount(t, s, "POST /refunds", tried)
		s.Must(s.Runs.Retry("r", true, byTest))
		s.WantRun("r", "undone: undone")
	})
}

// The disk fails as the refund goes out, so its result is never written, as if the process had died there.
func TestARefundThatACrashCutOffIsRepeatedOnlyWhileItsKeyIsRemembered(t *testing.T) {
	for downtime, want := range map[time.Duration]struct {
		run     string
		refunds int
	}{time.Minute: {"undone: undone", 2}, 2 * time.Hour: {"stuck: stuck", 1}} {
		t.Run(downtime.String(), func(t *testing.T) {
			enginetest.Run(t, twoUpstreams, func(t *testing.T, s *sidecar) {
				s.Call("POST /charges", `{}`, run, "r")
				s.Upstream.Intercept(func(upstream.Request) (reply, bool) {
					s.Store.FailWrites.Store(true)
					return reply{}, false
				})
				s.Must(s.Runs.Abort("r", byTest))
				wantCount(t, s, "POST /refunds", 1)
				s.Stop()
				s.Upstream.Intercept(nil)
				s.Store.FailWrites.Store(false)
				time.Sleep(downtime)
				s.Start()
				time.Sleep(time.Minute)
				s.WantRun("r", want.run)
				wantCount(t, s, "POST /refunds", want.refunds)
			})
		})
	}
}

func TestAnUndoThatACrashCutOffGoesOnAfterDaysOfDowntime(t *testing.T) {
	enginetest.Run(t, twoUpstreams, func(t *testing.T, s *sidecar) {
		s.Call(book, `{}`, run, "r")
		s.Upstream.Intercept(func(upstream.Request) (reply, bool) {
			s.Store.FailWrites.Store(true)
			return reply{}, false
		})
		s.Must(s.Runs.Abort("r", byTest))
		wantCount(t, s, "DELETE", 1)
		s.Stop()
		s.Upstream.Intercept(nil)
		s.Store.FailWrites.Store(false)
		time.Sleep(3 * 24 * time.Hour)
		s.Start()
		time.Sleep(time.Minute)
		s.WantRun("r", "undone: undone")
		wantCount(t, s, "DELETE", 2)
	})
}

func TestABlindDeferredSendIsRepeatedOnlyTenTimes(t *testing.T) {
	enginetest.Run(t, "routes: [{name: mail, match: POST /mails, defer: true, on_unknown: retry}]", func(t *testing.T, s *sidecar) {
		s.Call(mail, `{}`, run, "r")
		failAt(s, "api", reply{Status: 500})
		s.Must(s.Runs.Commit("r", compensation.CommitOptions{}))
		time.Sleep(time.Hour)
		s.WantRun("r", "stuck: unknown")
		wantCount(t, s, mail, 10)
	})
}

func TestARunThatWaitsCanBeRetriedWithAMendedURL(t *testing.T) {
	enginetest.Run(t, twoUpstreams, func(t *testing.T, s *sidecar) {
		aborts := openRuns(s, book, 40)
		s.Call(mail, `{}`, run, "commit")
		failAt(s, "a", enginetest.Unreachable)
		abortAll(s, aborts)
		s.Must(s.Runs.Commit("commit", compensation.CommitOptions{}))
		time.Sleep(10 * time.Second)
		s.Reload(strings.Replace(twoUpstreams, "a.invalid", "moved.invalid", 1))
		if got := s.WantRun("commit", "committing: held").Waiting; !strings.Contains(got, "sidecar runs retry") {
			t.Errorf("the run waits for %q, and does not say how to use the new url", got)
		}
		for _, id := range append(aborts, "commit") {
			s.Must(s.Runs.Retry(id, false, byTest))
		}
		wantAll(s, aborts, "undone: undone")
		s.WantRun("commit", "committed: done")
		wantCount(t, s, "DELETE", 40)
	})
}
