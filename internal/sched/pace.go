package sched

import "time"

const (
	minPause = 100 * time.Millisecond
	maxPause = 10 * time.Second
	// maxAskedPause bounds how long one answer holds back other items. The item that got it waits for as long as it was asked to.
	maxAskedPause = time.Minute
	// maxFirstPause bounds what one back-off learns from the last.
	maxFirstPause = 2 * time.Second
	// probePatience is how long a probe with no result holds back the next.
	probePatience = time.Second
)

// pace decides when a queue's turns may begin.
//
// A failure pauses the queue, and begins a new round. After the pause, as many turns begin at once as succeeded in the last
// round. Further turns are probes: one at first, and two more for each that succeeds. So a rate limit gets a full burst
// and about one refused request in each round, and a service that is down gets one request for each pause.
type pace struct {
	// round is zero until the first failure.
	round int
	// burst and probes are the turns that may still begin in this round. successes are those that have succeeded.
	burst, probes, successes int
	lastStart                time.Time

	allWaitUntil, retriesWaitUntil time.Time
	// failures counts the rounds since the last success, and paused adds up their pauses.
	failures          int
	paused, lastPause time.Duration
	failure           error
	failedAt          time.Time
}

// start says how a turn began.
type start struct {
	round   int
	isProbe bool
}

// nextStart is the earliest time for another turn.
func (p *pace) nextStart(isRetry bool) time.Time {
	at := p.allWaitUntil
	if isRetry {
		at = p.retriesWaitUntil
	}
	if p.round == 0 || p.probes > 0 {
		return at
	}
	unasked := p.lastStart.Add(probePatience)
	if p.burst > 0 && p.retriesWaitUntil.Before(unasked) {
		unasked = p.retriesWaitUntil
	}
	return later(at, unasked)
}

func (p *pace) begin(now time.Time) start {
	p.lastStart = now
	if p.burst > 0 && !now.Before(p.retriesWaitUntil) {
		p.burst--
		return start{round: p.round}
	}
	p.probes = max(p.probes-1, 0)
	return start{round: p.round, isProbe: true}
}

// giveBack ends a turn that made no request.
func (p *pace) giveBack(s start) {
	if s.round == p.round {
		p.probes++
	}
}

func (p *pace) succeed(s start) {
	switch s.round {
	case p.round:
		p.successes, p.failures, p.failure = p.successes+1, 0, nil
		if s.isProbe {
			p.probes += 2
		}
	case p.round - 1: // a failure has overtaken it
		p.burst++
		if p.failures > 1 { // the pauses before that failure were enough
			p.failures, p.paused = 0, p.paused-p.lastPause
			p.retriesWaitUntil = later(p.retriesWaitUntil, p.failedAt.Add(p.nextPause(0)))
		}
	}
}

func (p *pace) fail(s start, isRetry bool, cause error, asked time.Duration, now time.Time) {
	pause := min(asked, maxAskedPause)
	if s.round == p.round { // turns that were under way together count as one failure
		pause = p.nextPause(pause)
		p.round, p.burst, p.probes, p.successes = p.round+1, p.successes, 1, 0
		p.failure, p.failedAt = cause, now
	}
	p.retriesWaitUntil = later(p.retriesWaitUntil, now.Add(pause))
	if !isRetry {
		p.allWaitUntil = later(p.allWaitUntil, now.Add(pause))
	}
}

// nextPause counts a failure, and gives its pause.
func (p *pace) nextPause(asked time.Duration) time.Duration {
	pause := max(asked, Backoff(minPause, p.failures, maxPause))
	if p.failures == 0 {
		if asked == 0 { // a limit that names no pause is likely to need the same one again
			pause = max(pause, min(p.paused*7/8, maxFirstPause))
		}
		p.paused = 0
	}
	p.failures, p.paused, p.lastPause = p.failures+1, p.paused+pause, pause
	return pause
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
