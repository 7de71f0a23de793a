package dedupe_test

import (
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/enginetest"
)

// The scripted upstream numbers its answers, so the first call makes the thing with the id 1.
const overrideRoutes = `routes:
  - {name: create, match: POST /things}
  - {name: part, match: "POST /things/{id}/parts", key: [request.body.name], ttl: 30d}
  - {name: delete, match: "DELETE /{path...}", ttl: 1m}
  - {name: patch, match: "PATCH /lamps/{id}"}
  - {name: put, match: "PUT /lamps/{id}"}
  - {name: invoice, match: PUT /invoices, key: derived}
  - {name: switch, match: "POST /lamps/{id}"}
  - {name: later, match: "PATCH /later", defer: true}
  - {name: restorable, match: "PATCH /dials/{id}", undo: {request: POST /restore}}
  - {name: checkout, match: POST /cart/checkout, undo: {request: POST /refunds}}
  - name: user
    match: POST /users
    key: [request.body.name]
    undo: {request: "DELETE /users/${request.body.name}?purge=true"}
  - {name: file, match: "POST /users/{name}/files", key: [request.path]}
  - name: item
    match: POST /items
    undo: {request: "DELETE /items?id=${response.body.id}"}
`

func TestADeletionOverridesWhatItDeletes(t *testing.T) {
	playStories(t, overrideRoutes, map[string]string{
		"create, delete, create": `
			executed POST /things {}
			executed DELETE /things/9
			replayed:1 POST /things {}
			executed DELETE /things/1
			executed POST /things {}
			replayed:5 POST /things {}`,
		"under the keys that an SDK makes up": `
			executed POST /things {} | run=r key=uuid
			executed DELETE /things/1 | run=r key=uuid
			executed POST /things {} | run=r key=uuid
			possible-duplicate:3 POST /things {} | run=r key=uuid`,
		"never under the caller's own key": `
			executed POST /things {} | run=r key=k
			executed DELETE /things/1 | run=r
			replayed:1 POST /things {} | run=r key=k`,
		"a rehire, across runs and under a business key": `
			executed POST /users {"name":"ada"} | run=hire
			executed DELETE /users/ada | run=fire
			executed POST /users {"name":"ada","team":"new"} | run=rehire
			replayed:3 POST /users {"name":"ada","team":"new"} | run=rehire`,
		"what lies below goes too, for as long as that lasts": `
			executed POST /things {}
			executed POST /things/1/parts {"name":"wheel"}
			executed DELETE /things/1
			wait 2h
			executed POST /things/1/parts {"name":"wheel"}
			replayed:4 POST /things/1/parts {"name":"wheel"}`,
		"an undo overrides what lies below": `
			executed POST /users {"name":"ada"} | run=a
			executed POST /users/ada/files {} | run=a
			abort a
			executed POST /users {"name":"ada"} | run=b
			executed POST /users/ada/files {} | run=b
			replayed:4 POST /users/ada/files {} | run=b`,
		"a path that no effect made overrides nothing": `
			executed POST /cart/checkout {} | run=r
			executed DELETE /cart | run=r
			replayed:1 POST /cart/checkout {} | run=r`,
		"a query can select what is deleted": `
			executed POST /items {}
			executed DELETE /items?id=7
			executed DELETE /items
			replayed:1 POST /items {}
			executed DELETE /items?id=1
			executed POST /items {}`,
		"only a confirmed deletion counts": `
			executed POST /things {}
			rejected DELETE /things/1 | answer=403
			replayed:1 POST /things {}
			unknown DELETE /things/1 | answer=502
			replayed:1 POST /things {}
			unknown DELETE /things/1 | answer=404
			executed POST /things {}`,
		"a deletion that is only accepted refuses": `
			executed POST /things {}
			executed DELETE /things/1 | answer=202
			possible-duplicate:1 POST /things {}`,
		"only in the same account": `
			executed POST /things {} | X-Org-Id=a Authorization=ada
			executed DELETE /things/1 | X-Org-Id=b Authorization=ada
			executed DELETE /things/1 | X-Org-Id=a Authorization=bob
			replayed:1 POST /things {} | X-Org-Id=a Authorization=ada`,
		"restarted code is given its effects in order": `
			executed POST /things {} | run=r attempt=a
			executed DELETE /things/1 | run=r attempt=a
			executed POST /things {} | run=r attempt=a
			replayed:1 POST /things {} | run=r attempt=b
			rejected DELETE /things/1 | run=r attempt=b answer=404
			replayed:3 POST /things {} | run=r attempt=b`,
		"a person frees a key": `
			executed POST /users {"name":"ada"}
			undone 1
			executed POST /users {"name":"ada"}`,
	})
}

func TestALaterUpdateOverridesAnEarlierOne(t *testing.T) {
	playStories(t, overrideRoutes, map[string]string{
		"on, off, on ends on": `
			executed PATCH /lamps/1 {"on":true}
			replayed:1 PATCH /lamps/1 {"on":true}
			executed PATCH /lamps/1 {"on":false}
			executed PATCH /lamps/1 {"on":true}
			replayed:4 PATCH /lamps/1 {"on":true}`,
		"also across a model's responses": `
			executed PATCH /lamps/1 {"on":true} | run=r attempt=a invocation=i key=uuid
			executed PATCH /lamps/1 {"on":false} | run=r attempt=b invocation=i key=uuid
			executed PATCH /lamps/1 {"on":true} | run=r attempt=c invocation=i key=uuid`,
		"by POST the third is refused": `
			executed POST /lamps/1 {"on":true} | run=r
			executed POST /lamps/1 {"on":false} | run=r
			possible-duplicate:1 POST /lamps/1 {"on":true} | run=r
			executed POST /lamps/1 {"on":true} | run=r repeat=1`,
		"a POST that differs in more overrides nothing": `
			executed POST /lamps/1 {"on":true,"room":"hall"}
			executed POST /lamps/1 {"on":false,"room":"attic"}
			replayed:1 POST /lamps/1 {"on":true,"room":"hall"}`,
		"another field or path overrides nothing": `
			executed PATCH /lamps/1 {"on":true}
			executed PATCH /lamps/1 {"colour":"red"}
			executed PATCH /lamps/2 {"on":false}
			replayed:1 PATCH /lamps/1 {"on":true}`,
		"a PUT overrides a PATCH": `
			executed PUT /lamps/1 {}
			executed PATCH /lamps/1 {"on":true}
			replayed:2 PATCH /lamps/1 {"on":true}
			executed PUT /lamps/1 {}
			executed PATCH /lamps/1 {"on":true}`,
		"a PUT with a key may have created something": `
			executed PUT /invoices {"for":"ada"}
			executed PUT /invoices {"for":"bob"}
			possible-duplicate:1 PUT /invoices {"for":"ada"}
			replayed:2 PUT /invoices {"for":"bob"}`,
		"a number may be an increment": `
			executed PATCH /lamps/1 {"brightness":5}
			executed PATCH /lamps/1 {"brightness":30}
			possible-duplicate:1 PATCH /lamps/1 {"brightness":5}`,
		"someone else's write refuses": `
			executed PATCH /lamps/1 {"on":true} | run=r attempt=a
			executed PATCH /lamps/1 {"on":false} | run=other attempt=a
			possible-duplicate:1 PATCH /lamps/1 {"on":true} | run=r attempt=a`,
		"a restart goes through its steps, and then goes on": `
			executed PATCH /lamps/1 {"on":true} | run=r attempt=a
			executed PATCH /lamps/1 {"on":false} | run=r attempt=a
			replayed:1 PATCH /lamps/1 {"on":true} | run=r attempt=b
			replayed:2 PATCH /lamps/1 {"on":false} | run=r attempt=b
			executed PATCH /lamps/1 {"on":true} | run=r attempt=b
			replayed:1 PATCH /lamps/1 {"on":true} | run=r attempt=c
			replayed:1 PATCH /lamps/1 {"on":true} | run=r attempt=c
			replayed:2 PATCH /lamps/1 {"on":false} | run=r attempt=c
			replayed:5 PATCH /lamps/1 {"on":true} | run=r attempt=c`,
		"an undone write overrides nothing, and uncovers the one before": `
			executed PATCH /dials/1 {"mode":"heat"}
			executed PATCH /dials/1 {"mode":"cool"} | run=a
			abort a
			replayed:1 PATCH /dials/1 {"mode":"heat"}
			executed PATCH /dials/1 {"mode":"off"}
			executed PATCH /dials/1 {"mode":"cool"} | run=b
			abort b
			executed PATCH /dials/1 {"mode":"heat"}`,
		"deferred writes override one another": `
			deferred PATCH /later {"on":true} | run=r attempt=a
			deferred PATCH /later {"on":false} | run=r attempt=a
			deferred PATCH /later {"on":true} | run=r attempt=a
			deferred:3 PATCH /later {"on":true} | run=r attempt=a
			deferred:1 PATCH /later {"on":true} | run=r attempt=b
			deferred:2 PATCH /later {"on":false} | run=r attempt=b
			deferred:3 PATCH /later {"on":true} | run=r attempt=b`,
	})
}

func TestALocationSaysWhatWasMade(t *testing.T) {
	enginetest.Run(t, overrideRoutes, func(t *testing.T, s *sidecar) {
		s.Upstream.Script("POST /things", reply{Status: 201, Location: "http://api.invalid/shelf/7"})
		s.Upstream.Script("POST /cart/checkout", reply{Status: 201, Location: "/cart"})
		(&story{sidecar: s, t: t}).play(`
			executed POST /things {}
			executed DELETE /shelf/7
			executed POST /things {}
			executed POST /cart/checkout {}
			executed DELETE /cart
			replayed:4 POST /cart/checkout {}`)
	})
}

func TestAnAbortSkipsOnlyTheDeletionOfWhatIsGone(t *testing.T) {
	enginetest.Run(t, overrideRoutes, func(t *testing.T, s *sidecar) {
		(&story{sidecar: s, t: t}).play(`
			executed POST /users {"name":"ada"} | run=first
			executed POST /cart/checkout {} | run=first
			executed DELETE /cart
			executed DELETE /users/ada
			executed POST /users {"name":"ada"} | run=second
			abort first`)
		made := []string{"POST /users", "POST /cart/checkout", "DELETE /cart", "DELETE /users/ada", "POST /users", "POST /refunds"}
		s.WantRun("first", "undone: undone undone")
		s.WantReceived(made...)
		(&story{sidecar: s, t: t}).play("abort second")
		s.WantReceived(append(made, "DELETE /users/ada")...)
	})
}
