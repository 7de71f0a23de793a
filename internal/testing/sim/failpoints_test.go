//go:build failpoints

package sim

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
)

type plantedFault struct {
	failpoint string
	// only narrows the routes, as the flag -only does, for a fault that takes thousands of seeds to find among all of them.
	only string
	// breaks lists the promises of which the fault must break one.
	breaks []string
}

var plantedFaults = []plantedFault{
	{"skip-the-claim-sync", "", []string{onDiskFirst}},
	{"answer-before-the-result-is-written", "", []string{onDiskFirst}},
	{"resend-an-unknown", "", []string{atMostOnce}},
	{"free-the-key-after-a-crash", "", []string{atMostOnce, neverGuess, nothingLeftBehind}},
	{"believe-an-absence-before-settle", "", []string{atMostOnce, neverGuess, nothingLeftBehind}},
	{"believe-a-lookup-that-a-later-send-overtook", "looked", []string{atMostOnce, onDiskFirst, neverGuess, nothingLeftBehind}},
	{"take-a-rejected-resend-for-a-rejected-effect", "", []string{atMostOnce, neverGuess, nothingLeftBehind}},
	{"resend-after-the-upstream-forgot-the-key", "", []string{atMostOnce}},
	{"keep-the-upstream-key-after-an-undo", "", []string{nothingSwallowed, nothingLeftBehind, neverGuess}},
	{"replay-to-a-different-request", "", []string{nothingSwallowed, transparent}},
	{"undo-out-of-order", "", []string{nothingLeftBehind}},
	{"undo-what-another-run-shares", "", []string{nothingLeftBehind}},
	{"abort-without-waiting-for-a-send", "", []string{nothingLeftBehind}},
	{"repeat-a-refund-after-a-crash", "", []string{atMostOnce}},
	{"carry-an-undo-progress-over-to-other-steps", "", []string{atMostOnce, neverGuess, nothingLeftBehind}},
	{"resolve-an-effect-that-has-changed", "blind", []string{atMostOnce, neverGuess, nothingLeftBehind}},
	{"drop-a-notice-that-was-refused", "", []string{nothingLeftBehind}},
	{"guard-a-call-whose-when-is-false", "", []string{transparent}},
	{"use-the-approval-of-another-request", "", []string{onlyApproved}},
	{"use-an-approval-that-has-lapsed", "", []string{onlyApproved}},
	{"forget-a-denial", "", []string{onlyApproved}},
	{"send-at-once-what-should-be-deferred", "", []string{sentOnCommit}},
	{"send-what-an-aborted-run-deferred", "", []string{sentOnCommit}},
	{"send-deferred-effects-last-to-first", "", []string{sentOnCommit}},
	{"lose-a-deferred-send-that-was-refused", "", []string{sentOnCommit}},
	{"resend-an-unknown-deferred-effect", "", []string{atMostOnce}},
	{"keep-a-run-that-waited-for-approval-in-a-deferred-effect", "plain,approval,defer", []string{sentOnCommit}},
	{"expire-a-run-that-holds-a-deferred-effect", "", []string{sentOnCommit}},
	{"commit-with-an-unknown-effect", "", []string{trueCommit}},
	{"send-a-deferred-effect-past-a-failed-call", "mixed", []string{trueCommit}},
	{"believe-an-unconfirmed-undo", "", []string{nothingLeftBehind, neverGuess}},
	{"allow-one-past-the-limit", "", []string{withinLimit}},
	{"refuse-one-short-of-the-limit", "", []string{withinLimit}},
	{"count-an-answered-approval-as-waiting", "", []string{trueCounts}},
	{"send-without-the-lock", "", []string{oneAtATime}},
	{"undo-without-the-lock", "", []string{oneAtATime}},
	{"give-up-on-an-undo-that-holds-a-lock", "looked,lock", []string{nothingLeftBehind}},
	{"keep-a-place-in-a-lock-queue", "", []string{oneAtATime}},
	{"overlook-a-pause", "", []string{heldByAPause}},
	{"record-no-read", "", []string{sameRead}},
	{"believe-an-absence-while-a-replica-may-still-send", "looked,replicas", []string{atMostOnce, neverGuess, nothingLeftBehind, onDiskFirst}},
	{"send-with-a-lapsed-lease", "", []string{onDiskFirst, oneAtATime, atMostOnce}},
	{"take-a-silent-replica-for-a-restarted-one", "looked,replicas", []string{atMostOnce, neverGuess, nothingLeftBehind}},
	{"claim-an-undo-with-no-fence", "keyed,replicas", []string{atMostOnce, onDiskFirst, neverGuess}},
	{"replay-a-similar-call", "auto", []string{nothingSwallowed}},
	{"claim-without-comparing-again", "auto", []string{atMostOnce}},
	{"overlook-a-caller-that-hung-up", "auto", []string{atMostOnce}},
	{"repeat-an-effect-twice", "auto", []string{atMostOnce}},
	{"replay-an-overridden-effect", "auto", []string{nothingSwallowed, atMostOnce}},
	{"send-restarted-steps-again", "auto", []string{nothingSwallowed, atMostOnce}},
	{"look-only-under-the-present-route", "", []string{atMostOnce}},
	{"claim-with-an-old-list-of-routes", "plain,replicas", []string{atMostOnce}},
	{"follow-a-jump-of-the-wall-clock", "", []string{atMostOnce, neverGuess, nothingLeftBehind}},
	{"let-a-cache-answer-a-lookup", "looked", []string{atMostOnce, neverGuess}},
	{"believe-a-cached-answer", "looked", []string{atMostOnce, neverGuess}},
	{"ignore-the-limit-outside-a-run", "plain,limit", []string{withinLimit}},
	{"leave-a-dead-replica-run", "", []string{nothingLeftBehind}},

	{"take-an-accepted-job-for-done", "sagas", []string{neverGuess, trueCommit}},
	{"free-the-key-of-a-job-that-timed-out", "sagas", []string{atMostOnce, neverGuess}},
	{"believe-an-accepted-undo", "sagas", []string{neverGuess, nothingLeftBehind}},
	{"roll-back-what-another-branch-shares", "sagas", []string{nothingLeftBehind}},
	{"take-calls-during-a-rollback", "sagas", []string{nothingLeftBehind}},
	{"roll-back-again-on-a-retry", "sagas", []string{nothingLeftBehind}},
	{"commit-during-a-rollback", "sagas", []string{trueCommit, sentOnCommit}},
	{"take-a-function-exception-for-not-done", "sagas", []string{atMostOnce, neverGuess}},
}

// The simulator can fail: with any one failpoint on, some seed breaks a promise.
func TestEachFailpointIsCaught(t *testing.T) {
	if seed, _ := playSeeds(newSimulator(t, ""), 1, 500); seed != 0 {
		t.Fatalf("seed %d breaks a promise with every failpoint off", seed)
	}
	for _, fault := range plantedFaults {
		t.Run(fault.failpoint, func(t *testing.T) {
			failpoint.Set(fault.failpoint)
			defer failpoint.Set("")
			s := newSimulator(t, fault.only)
			const lastSeed = 30_000
			for first := uint64(1); first <= lastSeed; {
				seed, _ := playSeeds(s, first, lastSeed+1-first)
				if seed == 0 {
					break
				}
				result := s.Play(seed, false, Tally{})
				t.Logf("seed %d broke %q: %s", seed, result.Broken, result.How)
				if slices.Contains(fault.breaks, result.Broken) {
					return
				}
				first = seed + 1
			}
			t.Errorf("no seed broke one of %q", fault.breaks)
		})
	}
}

func TestEachFailpointInTheSourceIsListed(t *testing.T) {
	call := regexp.MustCompile(`failpoint\.On\("([^"]+)"\)`)
	err := filepath.WalkDir("../../..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") {
			return err
		}
		source, err := os.ReadFile(path)
		for _, m := range call.FindAllStringSubmatch(string(source), -1) {
			if !slices.ContainsFunc(plantedFaults, func(fault plantedFault) bool { return fault.failpoint == m[1] }) {
				t.Errorf("%s has the failpoint %s, which no test switches on", path, m[1])
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
