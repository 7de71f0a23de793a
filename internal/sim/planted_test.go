package sim

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// plantedFault is a bug, written as a change to the product's source. In the new text, ON is true
// while this fault is switched on.
type plantedFault struct {
	name, file, old, new string
	breaks               []string
}

var plantedFaults = []plantedFault{
	{
		"skip the claim's sync", "dedupe/claim.go", "err = c.confirm(v, func(",
		`err = func(v verdict, fn func(*ledger.Tx, verdict) error) (err error) {
			if !ON {
				return c.confirm(v, fn)
			}
			staged := make(chan struct{}, 2)
			c.engine.Tasks.Go(func() {
				err = c.confirm(v, func(tx *ledger.Tx, v verdict) error { staged <- struct{}{}; return fn(tx, v) })
				staged <- struct{}{}
			})
			c.engine.Tasks.Wait(staged, 1<<40)
			return err
		}(v, func(`,
		[]string{onDiskFirst},
	},
	{
		"answer before the result is written", "dedupe/flight.go", "if err := f.record(ended, response); err != nil {",
		"if ON {\nf.lookedAfter = true\nf.engine.Tasks.Go(func() { _ = f.record(ended, response) })\n} else if err := f.record(ended, response); err != nil {",
		[]string{onDiskFirst},
	},
	{
		"resend an unknown", "dedupe/settle.go", "if c.Route.RetryUnknown && ", "if (ON || c.Route.RetryUnknown) && ",
		[]string{atMostOnce},
	},
	{
		"free the key after a crash", "internal/ledger/sending.go", "Result{State: Unknown, Reason: \"the sidecar stopped",
		"Result{State: map[bool]State{true: Rejected, false: Unknown}[ON], Reason: \"the sidecar stopped",
		[]string{atMostOnce, neverGuess, nothingLeftBehind},
	},
	{
		"believe an absence before settle", "dedupe/lookup.go", "case found == nil && begun", "case !ON && found == nil && begun",
		[]string{atMostOnce, neverGuess, nothingLeftBehind},
	},
	{
		"believe a lookup that a later send overtook", "dedupe/lookup.go", "effect.Sends == seen.Sends", "(ON || effect.Sends == seen.Sends)",
		[]string{atMostOnce, onDiskFirst, neverGuess, nothingLeftBehind},
	},
	{
		"take a rejected resend for a rejected effect", "internal/ledger/sending.go", "&& e.Resend == NoResend,", "&& (ON || e.Resend == NoResend),",
		[]string{atMostOnce, neverGuess, nothingLeftBehind},
	},
	{
		"resend after the upstream forgot the key", "dedupe/settle.go", "route.UpstreamKey != nil && !now", "route.UpstreamKey != nil && ON || route.UpstreamKey != nil && !now",
		[]string{atMostOnce},
	},
	{
		"keep the upstream key after an undo", "internal/ledger/sending.go", "case prior != nil && !prior.Expired(now) && (", "case !ON && prior != nil && !prior.Expired(now) && (",
		[]string{nothingSwallowed, nothingLeftBehind, neverGuess},
	},
	{
		"replay to a different request", "dedupe/compare.go", "case !m.sameFingerprint:", "case !ON && !m.sameFingerprint:",
		[]string{nothingSwallowed, transparent},
	},
	{
		"undo out of order", "compensation/unwind.go", "slices.Reverse(p.places)", "if !ON {\nslices.Reverse(p.places)\n}",
		[]string{nothingLeftBehind},
	},
	{
		"undo what another run shares", "compensation/deal.go", "case e.Shared(d.run) && (", "case (!ON || e.State != ledger.Done) && e.Shared(d.run) && (",
		[]string{nothingLeftBehind},
	},
	{
		"abort without waiting for a send", "compensation/deal.go", "case !member,", "case ON && e.State == ledger.Sending, !member,",
		[]string{nothingLeftBehind},
	},
	{
		"repeat a refund after a crash", "compensation/undo.go", "Again: route.Undo.Steps", "Again: ON || route.Undo.Steps",
		[]string{atMostOnce},
	},
	{
		"carry an undo's progress over to other steps", "internal/policy/undo.go", "return a.line == b.line", "return ON || a.line == b.line",
		[]string{atMostOnce, neverGuess, nothingLeftBehind},
	},
	{
		"resolve an effect that has changed", "dedupe/resolve.go", "case r.Version != 0 &&", "case !ON && r.Version != 0 &&",
		[]string{atMostOnce, neverGuess, nothingLeftBehind},
	},
	{
		"drop a notice that was refused", "internal/notify/notify.go", "if !wire.IsSuccess(answer.Status) {", "if !ON && !wire.IsSuccess(answer.Status) {",
		[]string{nothingLeftBehind},
	},
	{
		"guard a call whose when is false", "internal/policy/match.go", "case err == nil && !holds:", "case !ON && err == nil && !holds:",
		[]string{transparent},
	},
	{
		"use the approval of another request", "dedupe/guard.go", "if m.equal() &&", "if (ON || m.equal()) &&",
		[]string{onlyApproved},
	},
	{
		"use an approval that has lapsed", "internal/ledger/holding.go", "= Approved, now.Add(e.Approval.Timeout)",
		"= Approved, now.Add(e.Approval.Timeout*map[bool]time.Duration{true: 4, false: 1}[ON])",
		[]string{onlyApproved},
	},
	{
		"forget a denial", "dedupe/guard.go", `if c.subject == "" {`, `if ON || c.subject == "" {`,
		[]string{onlyApproved},
	},
	{
		"send at once what should be deferred", "dedupe/guard.go", "case c.Route.Defer != nil &&", "case !ON && c.Route.Defer != nil &&",
		[]string{sentOnCommit},
	},
	{
		"send what an aborted run deferred", "compensation/driver.go", "err = r.unwind(id)", "if ON {\n_ = r.dispatch(id)\n}\nerr = r.unwind(id)",
		[]string{sentOnCommit},
	},
	{
		"send deferred effects last to first", "compensation/commit.go", "deferred = append(deferred, entry)",
		"if ON {\ndeferred = append([]ledger.Entry{entry}, deferred...)\nreturn nil\n}\ndeferred = append(deferred, entry)",
		[]string{sentOnCommit},
	},
	{
		"lose a deferred send that was refused", "internal/ledger/sending.go", "r.Reason, now); e.Deferral.On {", "r.Reason, now); !ON && e.Deferral.On {",
		[]string{sentOnCommit},
	},
	{
		"resend an unknown deferred effect", "compensation/commit.go", "mayTry && route.RetryUnknown:", "mayTry && (ON || route.RetryUnknown):",
		[]string{atMostOnce},
	},
	{
		"keep a run that waited for approval in a deferred effect", "internal/ledger/members.go",
		"e.Succeed(proposed)", "e.Succeed(proposed)\nif ON {\ne.Members = proposed.Members\nreturn\n}",
		[]string{sentOnCommit},
	},
	{
		"drop a deferred effect with no notice", "compensation/tidy.go", "if run.State == ledger.RunExpired &&", "if !ON && run.State == ledger.RunExpired &&",
		[]string{nothingLeftBehind},
	},
	{
		"allow one past the limit", "dedupe/guard.go", "ofRoute-spare >= *limit", "ofRoute-spare >= *limit+map[bool]int{true: 1}[ON]",
		[]string{withinLimit},
	},
	{
		"refuse one short of the limit", "dedupe/guard.go", "ofRoute, all := v.run.Made(c.Route.ID)", "ofRoute, all := v.run.Made(c.Route.ID)\nif ON {\nofRoute++\n}",
		[]string{withinLimit},
	},
	{
		"count an answered approval as waiting", "internal/ledger/account.go", "if was.holdsUp(m.Run) && !e", "if !ON && was.holdsUp(m.Run) && !e",
		[]string{trueCounts},
	},
	{
		"send without the lock", "dedupe/guard.go", `} else if value != "" {`, `} else if !ON && value != "" {`,
		[]string{oneAtATime},
	},
	{
		"undo without the lock", "compensation/deal.go", `case e.State == ledger.Undoing && e.Lock != ""`, `case !ON && e.State == ledger.Undoing && e.Lock != ""`,
		[]string{oneAtATime},
	},
	{
		"give up on an undo that holds a lock", "compensation/unwind.go", "if err == nil || !pl.locks {", "if ON || err == nil || !pl.locks {",
		[]string{nothingLeftBehind},
	},
	{
		"keep a place in a lock's queue", "dedupe/call.go", "if c.leaveQueue(); c.stopWatch != nil {", "if ON {\nc.queued = \"\"\n}\nif c.leaveQueue(); c.stopWatch != nil {",
		[]string{oneAtATime},
	},
	{
		"record no read", "dedupe/record.go", "ended.State == ledger.Done && response.Body == nil {", "ended.State == ledger.Done && (ON || response.Body == nil) {",
		[]string{sameRead},
	},
	{
		"believe an absence while a replica may still send", "dedupe/lookup.go", "case found == nil && len(", "case !ON && found == nil && len(",
		[]string{atMostOnce, neverGuess, nothingLeftBehind, onDiskFirst},
	},
	{
		"send with a lapsed lease", "internal/ledger/lease.go", "if r.term != term || !l.sched.Now().Before(r.written.Until) {",
		"if !ON && (r.term != term || !l.sched.Now().Before(r.written.Until)) {",
		[]string{onDiskFirst, oneAtATime, atMostOnce},
	},
	{
		"take a silent replica for a restarted one", "internal/ledger/roster.go", "(other.Seat == r.Seat ||", "(ON || other.Seat == r.Seat ||",
		[]string{atMostOnce, neverGuess, nothingLeftBehind},
	},
	{
		"claim an undo with no fence", "compensation/undo.go", "a.run); err != nil || e.Version != a.Version {", "a.run); !ON && (err != nil || e.Version != a.Version) {",
		[]string{atMostOnce, onDiskFirst, neverGuess},
	},
	{
		"leave a dead replica's run", "internal/ledger/roster.go", "return err == nil && presence != Present, err", "return !ON && err == nil && presence != Present, err",
		[]string{nothingLeftBehind},
	},
}

// narrowed has the -only for faults that take thousands of seeds to find among all routes.
var narrowed = map[string]string{
	"believe a lookup that a later send overtook":              "looked",
	"resolve an effect that has changed":                       "blind",
	"keep a run that waited for approval in a deferred effect": "plain,approval,defer",
	"give up on an undo that holds a lock":                     "looked,lock",
	"believe an absence while a replica may still send":        "looked,replicas",
	"take a silent replica for a restarted one":                "looked,replicas",
	"claim an undo with no fence":                              "keyed,replicas",
}

// TestPlantedFaultsAreCaught shows that the simulator can fail. It builds this package once more,
// over a copy of the source that has every fault behind a switch, so the product needs no hooks.
func TestPlantedFaultsAreCaught(t *testing.T) {
	binary := buildWithFaults(t)
	play := func(t *testing.T, fault, seeds string) (string, error) {
		cmd := exec.CommandContext(t.Context(), binary, "-test.run", "TestSeeds", "-seeds", seeds, "-only", narrowed[fault])
		cmd.Env = append(os.Environ(), "PLANTED_FAULT="+fault)
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	if out, err := play(t, "", "500"); err != nil {
		t.Fatalf("with every fault off: %v\n%s", err, out)
	}
	for _, fault := range plantedFaults {
		t.Run(fault.name, func(t *testing.T) {
			out, err := play(t, fault.name, "30000")
			caught := regexp.MustCompile(`seed \d+ broke "([^"]+)".*`).FindStringSubmatch(out)
			if err == nil || caught == nil || !slices.Contains(fault.breaks, caught[1]) {
				t.Fatalf("want one of %q broken, got:\n%s", fault.breaks, out)
			}
			t.Log(caught[0])
		})
	}
}

func buildWithFaults(t *testing.T) string {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	root, err := filepath.Abs("../..")
	must(err)
	sources := map[string]string{}
	for _, fault := range plantedFaults {
		path := filepath.Join(root, fault.file)
		if sources[path] == "" {
			content, err := os.ReadFile(path)
			must(err)
			sources[path] = string(content)
			sources[filepath.Join(filepath.Dir(path), "planted.go")] = "package " + filepath.Base(filepath.Dir(path)) +
				"\nimport \"os\"\nvar planted = os.Getenv(\"PLANTED_FAULT\")\n"
		}
		if n := strings.Count(sources[path], fault.old); n != 1 {
			t.Errorf("%s has %q %d times; plant %q anew", fault.file, fault.old, n, fault.name)
		}
		sources[path] = strings.Replace(sources[path], fault.old, strings.ReplaceAll(fault.new, "ON", "(planted == `"+fault.name+"`)"), 1)
	}
	if t.Failed() {
		t.FailNow()
	}

	dir, copies := t.TempDir(), map[string]string{}
	for path, content := range sources {
		copies[path] = filepath.Join(dir, strings.ReplaceAll(strings.TrimPrefix(path, root), string(filepath.Separator), "_"))
		must(os.WriteFile(copies[path], []byte(content), 0o600))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": copies})
	must(err)
	must(os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600))
	binary := filepath.Join(dir, "sim.test")
	if out, err := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", filepath.Join(dir, "overlay.json"), "-o", binary, ".").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return binary
}
