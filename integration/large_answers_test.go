//go:build integration

package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestLargeAnswersAreReplayedFromPostgreSQLAndAfterMigrations(t *testing.T) {
	var text strings.Builder
	for text.Len() < 5<<20 {
		fmt.Fprintln(&text, text.Len())
	}
	db := startPostgres(t)
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) {
		testbed.Reply(w, http.StatusCreated, text.String())
	})
	url, s := db.URL(db.Addr, db.newDatabase(t)), testbed.New(t, api.Config("routes: [{name: report, match: 'POST /{name}'}]"))
	call := func(name, outcome string) {
		t.Helper()
		got := s.Call("POST", "/api/"+name, text.String(), "Content-Type", "text/plain").Is(t, http.StatusCreated, outcome)
		if got.Body != text.String() {
			t.Errorf("%s was %s with %d other bytes", name, outcome, len(got.Body))
		}
	}
	s.Env = []string{fleetSecret}
	s.Serve()
	call("before", "executed")
	check(t, s.Stop())
	command(t, s, "migrate", "--to", url)

	s.Env = []string{fleetSecret, "SIDECAR_STORE_URL=" + url}
	s.Serve()
	call("before", "replayed")
	call("there", "executed")
	call("there", "replayed")
	check(t, s.Stop())
	command(t, s, "migrate", "--to", "back")

	s.Env = []string{fleetSecret, "SIDECAR_STORE_DIR=back"}
	s.Serve()
	call("there", "replayed")
	api.Saw(t, "POST /before", "POST /there")
}
