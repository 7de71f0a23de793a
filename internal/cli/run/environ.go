package run

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/autostart"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/store/postgres"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const (
	urlVariable = "SIDECAR_URL"
	runVariable = "SIDECAR_RUN"
)

// Environment is the variables that send a program's calls through a sidecar.
type Environment struct {
	Variables []string
	// Bundle is the file of the certificates that the program is to trust.
	Bundle string
	// Notes tell the user which of their own settings were overridden or dropped.
	Notes []string
}

// NewEnvironment derives a program's environment from this process's. user is the program's proxy user name.
func NewEnvironment(cfg *config.Config, s *autostart.Sidecar, user string) (*Environment, error) {
	bundle, notes, err := writeBundle(autostart.Dir(cfg), s.Certificate)
	if err != nil {
		return nil, fmt.Errorf("the bundle of certificates cannot be written: %w", err)
	}
	e := &Environment{Variables: environWithoutSecrets(cfg), Bundle: bundle, Notes: notes}
	e.set(e.Bundle, bundleVariables...)
	e.Variables = slices.DeleteFunc(e.Variables, isProxyVariable)
	e.set(proxyURL(s.Client, user), proxyVariables...)
	e.set("1", "NODE_USE_ENV_PROXY")
	e.set("http://"+s.Address, urlVariable)
	if run := wire.ParseProxyUser(user).Run; run != "" {
		e.set("http://"+s.Address+"/_sidecar/launch/"+base64.RawURLEncoding.EncodeToString([]byte(user)), urlVariable)
		e.set(wire.Escape(run), runVariable)
	} else if outer := os.Getenv(runVariable); outer != "" {
		e.notef("This program's calls are not in the surrounding run. To put them there, add --run %s.", shellQuote(wire.Unescape(outer)))
	}
	kept, dropped := SplitNoProxy(s.Upstreams)
	e.set(strings.Join(kept, ","), "NO_PROXY", "no_proxy")
	for _, d := range dropped {
		e.notef("%s is left out of %s, since it would let calls to the upstream %s go around the sidecar.", d.Entry, d.Variable, d.Upstream)
	}
	if name := corporateProxy(); name != "" && cfg.Proxy.IsZero() {
		e.notef("%s is replaced, and the sidecar connects directly. If this network needs that proxy, set `proxy` to it in the config.", name)
	}
	return e, nil
}

// set removes the variables if value is empty.
func (e *Environment) set(value string, names ...string) {
	for _, name := range names {
		e.Variables = slices.DeleteFunc(e.Variables, func(pair string) bool { return strings.HasPrefix(pair, name+"=") })
		if value != "" {
			e.Variables = append(e.Variables, name+"="+value)
		}
	}
}

func (e *Environment) notef(format string, args ...any) {
	e.Notes = append(e.Notes, fmt.Sprintf(format, args...))
}

// proxyURL escapes the user name twice. A client unescapes it once, which leaves ASCII with no colon, and all clients
// send that the same way. The password is never empty, because some clients then send no user name.
func proxyURL(c client.Client, user string) string {
	return "http://" + wire.Escape(wire.Escape(user)) + ":" + wire.Escape(cmp.Or(c.Token, "none")) + "@" + c.Address
}

// inheritedVariables are the only SIDECAR_ variables that a program inherits. They let it find and call the sidecar.
// Any other may be a secret, or a setting that holds one.
var inheritedVariables = []string{
	app.ProxyTokenVariable, "SIDECAR_CONFIG", "SIDECAR_LISTEN", "SIDECAR_ADMIN_LISTEN", "SIDECAR_STORE_DIR", "SIDECAR_MODE",
}

// environWithoutSecrets returns this process's environment without the sidecar's own secrets.
//
// Any variable but a token of `access` that the config reads with ${env.NAME} stays. It is an upstream's address or
// credential, which the program often needs too.
func environWithoutSecrets(cfg *config.Config) []string {
	var withheld []string
	if config.IsDatabaseURL(cfg.Store.URL.Value) {
		withheld = postgres.CredentialVariables(cfg.Store.URL.Value)
	}
	for _, name := range cfg.Access.Variables() {
		if name != app.ProxyTokenVariable {
			withheld = append(withheld, strings.ToUpper(name))
		}
	}
	return slices.DeleteFunc(os.Environ(), func(pair string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(pair), "=")
		return slices.Contains(withheld, name) || strings.HasPrefix(name, "SIDECAR_") && !slices.Contains(inheritedVariables, name)
	})
}

// ServerEnvironment returns the environment of a stdio MCP server. It has no sidecar secrets, but keeps what an outer `sidecar run` has set.
func ServerEnvironment(cfg *config.Config) []string {
	variables := environWithoutSecrets(cfg)
	for _, name := range []string{urlVariable, runVariable} {
		if value, set := os.LookupEnv(name); set {
			variables = append(variables, name+"="+value)
		}
	}
	return variables
}
