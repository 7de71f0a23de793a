//go:build unix

package e2e

import (
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestAProgramCannotPassItsRouteByAnotherSpelling(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	runBegin(t, s, runWith(), runCharge, "POST http://"+runHost+"/charges", "POST https://"+runHost+"/Charges").ends(runSuccess).
		said(`1 sent, 1 replayed`, `1 refused \(bad-request\)`)
	api.Saw(t, "POST /charges")
}
