package dedupe_test

import "testing"

const timeRoutes = `routes:
  - {name: order, match: POST /orders}
  - {name: coupon, match: POST /coupons, limit: 2}
  - name: keyed
    match: POST /keyed
    upstream_key: {header: Idempotency-Key, ttl: 1h}
  - name: booking
    match: POST /bookings
    wait: 1ms
    lookup: {request: GET /bookings, found: lookup.status == 200, absent: lookup.status == 201}
  - name: dated
    match: POST /dated
    wait: 1ms
    lookup: {request: "GET /dated?since=${effect.sent_at}", found: lookup.status == 200, absent: lookup.status == 201}
`

// Past its script the upstream answers 201, which these lookups take for an absence.
func TestWhenAnAbsenceCounts(t *testing.T) {
	afterTimeout := func(answer string) string {
		return `
			` + answer + `
			wait 149s
			outcome-unknown POST /bookings {}
			wait 2s
			executed POST /bookings {}`
	}
	playStories(t, timeRoutes, map[string]string{
		"with no answer":           afterTimeout(`outcome-unknown POST /bookings {} | answer=lost`),
		"after a gateway time-out": afterTimeout(`unknown POST /bookings {} | answer=504`),
		"after the upstream's answer": `
			unknown POST /bookings {} | answer=500
			wait 29s
			outcome-unknown POST /bookings {}
			wait 2s
			executed POST /bookings {}`,
	})
}

func TestAJumpOfTheWallClockIsNoTime(t *testing.T) {
	playStories(t, timeRoutes, map[string]string{
		"ahead and back": `
			executed POST /orders {"n":1}
			executed POST /orders {"n":2} | key=two
			outcome-unknown POST /bookings {} | answer=lost
			clock 720h
			wait 5s
			replayed:1 POST /orders {"n":1}
			outcome-unknown POST /bookings {}
			executed POST /orders {"n":3}
			restart 1s
			replayed:2 POST /orders {"n":2} | key=two
			clock -720h
			wait 5s
			replayed:1 POST /orders {"n":1}
			replayed:6 POST /orders {"n":3}
			wait 10m
			executed POST /orders {"n":1}
			executed POST /orders {"n":3}`,
		"back while the sidecar is down": `
			executed POST /orders {}
			stop
			clock -720h
			start
			replayed POST /orders {}
			wait 10m
			executed POST /orders {}`,
		"the upstream may have forgotten its key": `
			outcome-unknown POST /keyed {} | answer=lost
			clock 2h
			outcome-unknown POST /keyed {}`,
		"a lookup by a time that was wrong": `
			clock 2h
			unknown POST /dated {} | answer=500
			clock -2h
			wait 1m
			outcome-unknown POST /dated {}`,
	})
}

func TestAMissedAnswerOutlastsAnOutage(t *testing.T) {
	playStories(t, timeRoutes, map[string]string{
		"for a new window": `
			executed POST /orders {"n":1} | answer=missed
			executed POST /orders {"n":2} | answer=missed
			executed POST /orders {"n":3}
			restart 20m
			wait 5s
			restart 20m
			wait 9m
			replayed:1 POST /orders {"n":1}
			executed POST /orders {"n":3}
			wait 2m
			executed POST /orders {"n":2}`,
		"also for a reworded retry": `
			executed POST /orders {"n":1,"note":"Arrived damaged"} | answer=missed key=uuid
			restart 20m
			possible-duplicate:1 POST /orders {"n":1,"note":"It arrived damaged"} | key=uuid`,
		"but not until tomorrow's job": `
			executed POST /orders {} | answer=missed
			restart 24h
			executed POST /orders {}`,
		"nor a time in which nobody needed the sidecar": `
			executed POST /orders {} | answer=missed
			stop unneeded
			wait 20m
			start
			executed POST /orders {}`,
	})
}

func TestOutsideARunALimitHoldsForEachWindow(t *testing.T) {
	playStories(t, timeRoutes, map[string]string{"it slides": `
		rejected POST /coupons {"n":0} | answer=400
		executed POST /coupons {"n":1} | key=one
		wait 6m
		unknown POST /coupons {"n":2} | answer=500
		limit-reached POST /coupons {"n":3}
		replayed POST /coupons {"n":1} | key=one
		executed POST /coupons {"n":4} | run=r
		wait 5m
		executed POST /coupons {"n":3}
		limit-reached POST /coupons {"n":5}
		wait 5m
		executed POST /coupons {"n":5}`})
}
