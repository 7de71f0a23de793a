package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestAStartWarnsOfRetriesThatItWillNotRecognise(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(`
routes:
  - {name: dropped, match: POST /dropped}
  - {name: rekeyed, match: POST /rekeyed}
  - {name: renamed, match: POST /renamed}
  - {name: unused, match: POST /unused}
`))
	for _, path := range []string{"/renamed", "/dropped", "/rekeyed"} {
		s.Call("POST", "/api"+path, `{"id":1}`).Is(t, http.StatusCreated, "executed")
	}
	s.Configure(api.Config(`
routes:
  - {name: rekeyed, match: POST /rekeyed, key: [request.body.id]}
  - {name: new-name, id: renamed, match: POST /renamed, timeout: 90s}
`))
	s.Crash()
	s.Call("POST", "/api/renamed", `{"id":1}`).Is(t, http.StatusCreated, "replayed")
	warned := map[any]bool{}
	testbed.Eventually(t, "both routes are warned of", func() bool {
		for _, line := range logLines(t, s) {
			if message, _ := line["msg"].(string); line["level"] == "WARN" && strings.Contains(message, "not be recognised") {
				warned[line["route"]] = true
			}
		}
		return warned["dropped"] && warned["rekeyed"]
	})
	if len(warned) != 2 {
		t.Errorf("it warned of %v", warned)
	}
}
