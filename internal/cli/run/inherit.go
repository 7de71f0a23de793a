package run

import (
	"os"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/store/postgres"
)

// inheritedVariables are the only SIDECAR_ variables that a program inherits. They let it find and call the sidecar.
// Any other may be a secret, or a setting that holds one.
var inheritedVariables = []string{
	app.ProxyTokenVariable, "SIDECAR_CONFIG", "SIDECAR_LISTEN", "SIDECAR_ADMIN_LISTEN", "SIDECAR_STORE_DIR", "SIDECAR_MODE",
}

// environWithoutSecrets returns this process's environment without the sidecar's own secrets.
// databaseURL is empty if the ledger is not in a database.
//
// A variable that the config reads with ${env.NAME} stays. It is an upstream's address or
// credential, which the program often needs too.
func environWithoutSecrets(databaseURL string) []string {
	var database []string
	if config.IsDatabaseURL(databaseURL) {
		database = postgres.CredentialVariables(databaseURL)
	}
	return slices.DeleteFunc(os.Environ(), func(pair string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(pair), "=")
		return slices.Contains(database, name) || strings.HasPrefix(name, "SIDECAR_") && !slices.Contains(inheritedVariables, name)
	})
}

// ServerEnvironment returns the environment of a stdio MCP server. It has no sidecar secrets, but keeps what an outer `sidecar run` has set.
func ServerEnvironment(databaseURL string) []string {
	variables := environWithoutSecrets(databaseURL)
	for _, name := range []string{urlVariable, runVariable} {
		if value, set := os.LookupEnv(name); set {
			variables = append(variables, name+"="+value)
		}
	}
	return variables
}
