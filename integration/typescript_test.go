//go:build integration

package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// withNode puts one of the installed versions of Node first on the path. Its environment has npm and openssl too.
func withNode(t *testing.T, environment string) string {
	t.Helper()
	return `PATH="` + filepath.Dir(program(t, installed(environment, "bin", "node"))) + `:$PATH"; `
}

// builtTypeScript gives a folder in which the package is built, beside the clients and frameworks of its tests.
func builtTypeScript(t *testing.T) string {
	t.Helper()
	project := t.TempDir()
	inCheckout(t, nil, "adapters/typescript/build", project)
	return project
}

func TestTypeScriptPackage(t *testing.T) {
	t.Parallel()
	project := builtTypeScript(t)
	const inOneProcess = "{clients,langgraph,ai,mcp}"
	for _, c := range []struct{ name, environment, modules, tests string }{
		{"Node 20, ES modules", "node20", "module", "*"},
		{"Node 20, CommonJS", "node20", "commonjs", inOneProcess},
		{"Node 24, ES modules", "conda", "module", "*"},
		{"Node 24, CommonJS", "conda", "commonjs", inOneProcess},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			script := withNode(t, c.environment) + `cd "$PROJECT"; node --test --test-reporter=spec adapters/typescript/tests/` + c.tests + ".test.mjs"
			t.Log(inCheckout(t, []string{"PROJECT=" + project, "MODULES=" + c.modules}, "bash", "-ec", script))
		})
	}
}

// npm builds the package as it packs or clones it, with the compiler from its own cache if that has it.
func TestTypeScriptPackageInstallsOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	repository := t.TempDir()
	env := []string{"REPOSITORY=" + repository, "npm_config_prefer_offline=true", "npm_config_audit=false", "npm_config_update_notifier=false"}
	inCheckout(t, env, "bash", "-ec", `git init -q -b main "$REPOSITORY"; git ls-files -z | xargs -0 cp --parents -t "$REPOSITORY"; cd "$REPOSITORY"
git add -A; git -c user.name=test -c user.email=test@example.invalid commit -qm test`)
	for name, install := range map[string]string{
		"an archive": `git clone -q "$REPOSITORY" checkout; (cd checkout; npm install --ignore-scripts; npm pack --pack-destination ..) >&2
rm -rf checkout; npm install ./idempotency-sidecar-*.tgz`,
		"a git URL": `npm install "git+file://$REPOSITORY"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The agent's other packages lie one folder up.
			project := filepath.Join(t.TempDir(), "agent")
			check(t, os.Mkdir(project, 0o700))
			check(t, os.Symlink(installed("typescript", "node_modules"), filepath.Join(project, "..", "node_modules")))
			script := withNode(t, "node20") + `cp examples/travel/{agent.mts,tsconfig.json} "$PROJECT"; cd "$PROJECT"; echo {} >package.json
` + install + ` >&2; ../node_modules/.bin/tsc; node -p 'typeof require("idempotency-sidecar").run'`
			kind := inCheckout(t, append([]string{"PROJECT=" + project}, env...), "bash", "-ec", script)
			agent := []string{"TRAVEL_AGENT=" + filepath.Join(project, "agent.mjs")}
			got := withFrameworks(t, "agents", agent, "-m", "examples.travel", "typescript")
			if kind != "function\n" || strings.Count(got, "booked, with 1 freeze, 1 booking, 1 mail") != 2 || !strings.Contains(got, "given up, with 0 freeze") {
				t.Errorf("got %s%s", kind, got)
			}
		})
	}
}
