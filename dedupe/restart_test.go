package dedupe_test

import "testing"

const restartRoutes = `routes:
  - {name: post, match: "POST /{path...}"}
  - {name: put, match: "PUT /{path...}"}
  - {name: patch, match: "PATCH /{path...}"}
  - {name: delete, match: "DELETE /{path...}"}
`

func TestRestartedCodeDoesNotResetWhatItHasBuilt(t *testing.T) {
	playStories(t, restartRoutes, map[string]string{
		"a table is emptied and filled": `
			executed DELETE /rows | run=r attempt=a
			executed POST /rows {"sku":"A-1"} | run=r attempt=a
			replayed:1 DELETE /rows | run=r attempt=b
			replayed:2 POST /rows {"sku":"A-1"} | run=r attempt=b
			executed POST /rows {"sku":"A-2"} | run=r attempt=b
			executed DELETE /rows | run=r attempt=b`,
		"a file is uploaded in chunks": `
			executed PUT /file | run=r attempt=a
			executed PATCH /file chunk | run=r attempt=a Upload-Offset=0
			replayed:1 PUT /file | run=r attempt=b
			replayed:2 PATCH /file chunk | run=r attempt=b Upload-Offset=0
			executed PATCH /file chunk | run=r attempt=b Upload-Offset=5`,
		"drafts are saved and published": `
			executed PUT /posts/1 {"text":"one"} | run=r attempt=a
			executed PUT /posts/1 {"text":"two"} | run=r attempt=a
			executed POST /posts/1/publish {} | run=r attempt=a
			executed PUT /posts/1 {"text":"three"} | run=r attempt=a
			replayed:1 PUT /posts/1 {"text":"one"} | run=r attempt=b
			replayed:2 PUT /posts/1 {"text":"two"} | run=r attempt=b
			replayed:3 POST /posts/1/publish {} | run=r attempt=b
			executed PUT /posts/1 {"text":"three"} | run=r attempt=b`,
		"nothing was built on it": `
			executed PUT /lamp {"on":true} | run=r attempt=a
			executed POST /lamps {} | run=r attempt=a
			executed PUT /lamp {"on":true} | run=r attempt=b`,
		"the launch has sent another reset first": `
			executed PUT /shop/rows [] | run=r attempt=a
			executed POST /shop/rows {} | run=r attempt=a
			executed DELETE /shop | run=r attempt=b
			executed PUT /shop/rows [] | run=r attempt=b`,
		"the same launch, a model, another scope and another run": `
			executed DELETE /cart | run=r attempt=a
			executed POST /cart/items {} | run=r attempt=a
			executed DELETE /cart | run=r attempt=b scope=other
			executed DELETE /cart | run=other attempt=b
			executed DELETE /cart | run=r attempt=c invocation=chat
			executed DELETE /cart | run=r attempt=a`,
	})
}

func TestALaterTurnDoesNotRepeatALostEffect(t *testing.T) {
	playStories(t, restartRoutes, map[string]string{
		"while it is unknown": `
			unknown POST /refunds {"order":1,"note":"Arrived damaged"} | run=r scope=0 answer=502
			turn r
			outcome-unknown:1 POST /refunds {"order":1,"note":"Arrived damaged"} | run=r scope=1
			turn r
			outcome-unknown:1 POST /refunds {"order":1,"note":"It arrived damaged"} | run=r scope=2
			executed POST /refunds {"order":2,"note":"Arrived damaged"} | run=r scope=2`,
		"until the model has been told that it was done": `
			executed POST /refunds {"order":1} | run=r scope=0 answer=missed
			turn r
			possible-duplicate:1 POST /refunds {"order":1} | run=r scope=1
			turn r
			executed POST /refunds {"order":1} | run=r scope=2`,
		"one that was answered": `
			executed POST /refunds {"order":1} | run=r scope=0
			turn r
			executed POST /refunds {"order":1} | run=r scope=1`,
	})
}

func TestAnAllowedRepeatIsKeptForTheCallThatWasRefused(t *testing.T) {
	playStories(t, restartRoutes, map[string]string{"the agent is started again": `
		executed POST /refunds {"order":1,"note":"Mug damaged"} | run=r attempt=a
		possible-duplicate:1 POST /refunds {"order":1,"note":"The mug is damaged"} | run=r attempt=b invocation=a
		allow 1
		replayed:1 POST /refunds {"order":1,"note":"Mug damaged"} | run=r attempt=c
		executed POST /refunds {"order":1,"note":"The mug is damaged"} | run=r attempt=d invocation=c`,
	})
}
