package dedupe_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/testing/enginetest"
)

func TestTodaysConfigDecidesWhetherAnEarlierEffectIsTheCalls(t *testing.T) {
	playStories(t, "routes: [{name: order, match: POST /orders, key: [request.body.id], fingerprint: {ignore: [body.note]}}]", map[string]string{
		"a renamed route keeps its business keys": `
			executed POST /orders {"id":1,"amount":5,"note":"a"}
			edit routes: [{name: renamed, match: POST /orders, key: [request.body.id], fingerprint: {ignore: [body.note]}}]
			replayed:1 POST /orders {"id":1,"amount":5,"note":"b"}
			key-reused:1 POST /orders {"id":1,"amount":6}
			credentials-changed POST /orders {"id":1,"amount":5} | Authorization=another`,
		"what is no longer ignored is not swallowed": `
			executed POST /orders {"id":1,"note":"a"}
			edit routes: [{name: order, match: POST /orders, key: derived}]
			executed POST /orders {"id":1,"note":"b"}
			replayed:1 POST /orders {"id":1,"note":"a"}`,
		"a key that now has the run": `
			executed POST /orders {"id":1} | run=a
			edit routes: [{name: order, match: POST /orders, key: [run, request.body.id]}]
			executed POST /orders {"id":1} | run=b
			replayed:1 POST /orders {"id":1} | run=a`,
		"another tenant is given nothing": `
			executed POST /orders {"id":1} | Authorization=first
			edit {upstreams: {api: {url: 'http://api.invalid', tenant: credentials}}, routes: [{name: order, match: POST /orders, key: [request.body.id]}]}
			executed POST /orders {"id":1} | Authorization=second
			executed POST /orders {"id":1}
			replayed:1 POST /orders {"id":1} | Authorization=first`,
		"a header that has become a credential": `
			executed POST /orders {"id":1} | X-Pin=1
			edit {upstreams: {api: {url: 'http://api.invalid', credentials: [header.X-Pin]}}, routes: [{name: order, match: POST /orders, key: [request.body.id]}]}
			credentials-changed POST /orders {"id":1} | X-Pin=2
			replayed:1 POST /orders {"id":1} | X-Pin=1`,
		"a caller's key, after two renames": `
			edit routes: [{name: first, match: POST /orders}]
			executed POST /orders {"id":1} | key=one
			edit routes: [{name: second, match: POST /orders}]
			executed POST /orders {"id":2} | key=two
			edit routes: [{name: third, match: POST /orders}]
			replayed:1 POST /orders {"id":1} | key=one
			key-reused:2 POST /orders {"id":3} | key=two`,
		"an unknown effect stays unknown": `
			unknown POST /orders {"id":1} | answer=502
			edit routes: [{name: renamed, match: POST /orders}]
			outcome-unknown:1 POST /orders {"id":1}`,
		"a version outlasts its review while it has an effect, and comes back into use": `
			executed POST /orders {"id":1}
			edit routes: [{name: brief, match: POST /orders}]
			executed POST /orders {"id":2}
			edit routes: [{name: third, match: POST /orders}]
			wait 3h
			replayed:1 POST /orders {"id":1}
			edit routes: [{name: brief, match: POST /orders}]
			executed POST /orders {"id":2}
			edit routes: [{name: third, match: POST /orders}]
			replayed:4 POST /orders {"id":2}`,
	})
}

func TestARetryUnderANewRandomKeyIsStoppedAfterAnEdit(t *testing.T) {
	const first = `executed POST /orders {"id":1,"note":"a"} | run=r attempt=a key=uuid`
	const retry = `replayed:1 POST /orders {"id":1,"note":"a"} | run=r attempt=b key=uuid`
	stories := map[string]string{}
	for name, route := range map[string]string{
		"renamed":      "{name: renamed, match: POST /orders}",
		"business key": "{name: order, match: POST /orders, key: [request.body.id]}",
		"ignore":       "{name: order, match: POST /orders, fingerprint: {ignore: [body.id]}}",
	} {
		stories[name] = first + "\nedit routes: [" + route + "]\n" + retry
	}
	playStories(t, "routes: [{name: order, match: POST /orders}]", stories)
}

func TestAnEditThatTellsCallersApartReplaysNothingAcrossThem(t *testing.T) {
	stories := map[string]string{}
	for name, upstream := range map[string]string{"credentials": "tenant: credentials", "expression": `tenant: '${request.headers["x-customer"]}'`} {
		for _, run := range []string{"", " run=r"} {
			stories[name+run] = `executed POST /orders {} | Authorization=alice X-Customer=alice` + run + `
				edit {upstreams: {api: {url: 'http://api.invalid', ` + upstream + `}}, routes: [{name: order, match: POST /orders}]}
				executed POST /orders {} | Authorization=bob X-Customer=bob` + run + `
				replayed:1 POST /orders {} | Authorization=alice X-Customer=alice` + run
		}
	}
	stories["another url, and then a new id"] = `executed POST /orders {} | run=r
		edit {upstreams: {api: {url: 'http://other.invalid'}}, routes: [{name: order, match: POST /orders}]}
		possible-duplicate POST /orders {} | run=r
		edit {upstreams: {api: {url: 'http://other.invalid'}}, routes: [{name: order, id: new, match: POST /orders}]}
		executed POST /orders {} | run=r`
	playStories(t, "routes: [{name: order, match: POST /orders}]", stories)
}

func TestADecisionOutlastsARename(t *testing.T) {
	playStories(t, "routes: [{name: order, match: POST /orders, approval: true, wait: 1ms}]", map[string]string{"a denial, and the time-out of an equal request": `
		approval-pending POST /orders {} | run=a
		approval-pending POST /orders {} | run=b
		deny 1
		wait 25h
		edit routes: [{name: renamed, match: POST /orders, approval: true, wait: 1ms}]
		approval-denied:1 POST /orders {} | run=c`, "an approval": `
		approval-pending POST /orders {}
		approve 1
		edit routes: [{name: renamed, match: POST /orders, approval: true, wait: 1ms}]
		executed:1 POST /orders {}`})
}

// Two engines on one store stand for two replicas. The first has not yet heard of the second's config.
func TestRestartedCodeFindsAStepThatWasMadeUnderAnotherReplicasConfig(t *testing.T) {
	for _, lampEnds := range []string{"off", "on"} {
		t.Run("the lamp ends "+lampEnds, func(t *testing.T) {
			enginetest.Run(t, "routes: [{name: lamp, match: PATCH /lamp}]", func(t *testing.T, s *sidecar) {
				switchTo := func(via *dedupe.Engine, want, on, attempt string) string {
					t.Helper()
					time.Sleep(time.Millisecond) // ids sort by time
					s.Engine = via
					return s.Want(want, s.Call("PATCH /lamp", `{"on":`+on+`}`, "Sidecar-Run", "r", "Sidecar-Attempt", attempt)).Effect
				}
				stale := s.Engine
				switchTo(stale, "executed", "true", "first")
				synctest.Wait()
				s.Start()
				edited := s.Engine
				defer edited.Tasks.Stop()
				defer stale.Tasks.Stop()
				s.Reload("routes: [{name: renamed, match: PATCH /lamp}]")
				switchTo(edited, "executed", "false", "first")
				third := switchTo(edited, "executed", "true", "first")
				if lampEnds == "off" {
					switchTo(edited, "executed", "false", "first")
				}

				switchTo(edited, "replayed", "true", "second")
				switchTo(edited, "replayed", "false", "second")
				if got := switchTo(stale, "replayed", "true", "second"); got != third {
					t.Errorf("the third step was given effect %s, want %s", got, third)
				}
			})
		})
	}
}
