//go:build integration

package integration

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gofrs/flock"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// printAndOrder writes its environment to a file, and then orders twice through the sidecar, if it was told of one.
const printAndOrder = `env > environment
[ -z "$SIDECAR_URL" ] || for try in 1 2; do "$0" -s -d '{}' "$SHOP_URL/orders"; done`

func TestAProgramDoesNotGetTheCredentialsOfTheSidecarsDatabase(t *testing.T) {
	t.Parallel()
	database := startPostgres(t)
	passwordFile := filepath.Join(t.TempDir(), "pgpass")
	check(t, os.WriteFile(passwordFile, []byte("*:*:*:*:"+database.Password+"\n"), 0o600))
	serviceFile := filepath.Join(t.TempDir(), "services")
	check(t, os.WriteFile(serviceFile, []byte("[ledger]\npassword="+database.Password+"\n"), 0o600))
	password := "PGPASSWORD=" + database.Password
	withPassword := func(name string) string { return database.URL(database.Addr, name) }
	withoutPassword := func(name string) string { return strings.Replace(withPassword(name), ":"+database.Password, "", 1) }

	for name, c := range map[string]struct {
		url            func(database string) string
		withheld, kept []string
	}{
		"by PGPASSWORD":       {withoutPassword, []string{password, "PGSSLPASSWORD=passphrase"}, []string{"PGPASSFILE=" + os.DevNull, "PGUSER=agent"}},
		"by PGPASSFILE":       {withoutPassword, []string{"PGPASSFILE=" + passwordFile}, nil},
		"by a service":        {withoutPassword, []string{"PGSERVICE=ledger", "PGSERVICEFILE=" + serviceFile}, nil},
		"by the URL":          {withPassword, nil, []string{"PGPASSWORD=the agent's own"}},
		"by the URL and both": {withPassword, []string{password}, nil},
		"no database":         {nil, nil, []string{password, "PGSSLPASSWORD=passphrase"}},
	} {
		for _, command := range []string{"run", "doctor", "mcp --upstream tools"} {
			t.Run(name+"/"+command, func(t *testing.T) {
				api := testbed.NewUpstream(t, testbed.Created)
				config := "upstreams:\n  api: {url: '${env.SHOP_URL}'}\n" + gitConfig
				if c.url != nil {
					config += "store: {url: '" + c.url(database.newDatabase(t)) + "'}\n"
				}
				s := testbed.New(t, config)
				kept := append([]string{"SHOP_URL=" + api.URL}, c.kept...)
				withheld := append([]string{fleetSecret}, c.withheld...)
				s.Env = slices.Concat(kept, withheld)
				out, err := s.Command(append(strings.Fields(command), "--", "sh", "-c", printAndOrder, program(t, "curl"))...)
				if err != nil {
					t.Fatalf("%v\n%s", err, out)
				}
				// `sidecar mcp` does not wait for its sidecar, which must stop before its folder is removed.
				serving := flock.New(filepath.Join(s.Dir, "sidecar-data", "run", "serve.lock"))
				check(t, errors.Join(serving.RLock(), serving.Close()))
				if !strings.HasPrefix(command, "mcp") {
					api.Saw(t, "POST /orders")
				}
				printed, err := os.ReadFile(filepath.Join(s.Dir, "environment"))
				check(t, err)
				for _, variable := range s.Env {
					if got, want := slices.Contains(strings.Split(string(printed), "\n"), variable), slices.Contains(kept, variable); got != want {
						t.Errorf("the program has %s: %v, want %v", variable, got, want)
					}
				}
			})
		}
	}
}
