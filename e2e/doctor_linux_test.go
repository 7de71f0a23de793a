package e2e

import (
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// Go uses no proxy for loopback, so one call comes through and the other does not.
func TestDoctorSeesAConnectionThatGoesAroundTheSidecar(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.New(t, api.Config(runRoutes))
	p := runBegin(t, s, doctorCommand(), "POST $SIDECAR_URL/api/charges", "POST "+api.URL+"/charges", "pause")
	testbed.Eventually(t, "the connection is seen", func() bool { return strings.Contains(p.read("out"), "FAIL") })
	p.ends(doctorFailure).printed(`FAIL +The program connected to 127.0.0.1:\d+, the address of the upstream api`, `ok +Came through to the route charge: 1 sent`)
	api.Saw(t, "POST /charges", "POST /charges")
}
