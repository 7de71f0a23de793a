package sim

import (
	"strings"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
)

// This file has the edits of the config that can fall between a call and its retry.

// editsOf gives the config, and then its edited versions. A route keeps its name if it has a limit, which is counted by name.
func editsOf(content string, isLimited func(route string) bool) (versions []func() (*policy.Policy, error)) {
	// This changes every route's version, and moves the steps of an undo by two places and by one.
	retimed := strings.NewReplacer(
		"wait: 900ms", "wait: 300ms",
		"      steps:\n", "      steps:\n        - request: PUT /things/${response.body.id}/note\n        - request: PUT /things/${response.body.id}/note\n",
		"      request: POST /things/${response.body.id}/refund\n",
		"      steps:\n        - request: PUT /things/${response.body.id}/note\n        - request: POST /things/${response.body.id}/refund\n",
	).Replace(content)
	renamed := routeName.ReplaceAllStringFunc(content, func(line string) string {
		if isLimited(routeName.FindStringSubmatch(line)[1]) {
			return line
		}
		return strings.TrimSuffix(line, "\n") + "_renamed\n"
	})
	rekeyed := strings.NewReplacer(
		"    key: [request.body.ref]\n", "    key: [request.body.account, request.body.ref]\n",
		"    key: derived\n", "    key: [request.body.ref]\n",
		"    match: POST /mail\n", "    match: POST /mail\n    key: [request.body.ref]\n",
	).Replace(content)
	ignoring := strings.Replace(content, "defaults:\n", "defaults:\n  fingerprint: {ignore: [body.account]}\n", 1)
	for _, text := range []string{content, retimed, renamed, rekeyed, ignoring, withNarrowerRoutes(content, isLimited)} {
		versions = append(versions, compiled(text))
	}
	return versions
}

// withNarrowerRoutes puts a copy in front of each route, for the calls of one account.
func withNarrowerRoutes(content string, isLimited func(route string) bool) string {
	head, routes, _ := strings.Cut(content, "routes:\n")
	edited := head + "routes:\n"
	for _, route := range strings.Split(routes, "  - name: ")[1:] {
		name, settings, _ := strings.Cut(route, "\n")
		if !isLimited(name) && !strings.Contains(settings, "\n    when:") && name != readRoute {
			settings = "    when: request.body != null && request.body.?account.orValue('') == '" + accounts[0] + "'\n" + settings
			edited += "  - name: " + name + "_narrower\n" + settings
		}
		edited += "  - name: " + route
	}
	return edited
}

// policyOf gives one version of the config, with the seed's own settings for runs.
func (w *world) policyOf(version func() (*policy.Policy, error)) *policy.Policy {
	routes, err := version()
	if err != nil {
		w.broke(soundLedger, "the simulator's routes do not compile: %v", err)
		return nil
	}
	limited := *routes
	limited.Runs, limited.TTL = config.Runs{Deadline: config.Duration(w.deadline), Idle: config.Duration(2 * retention), MaxEffects: 10_000}, retention
	return &limited
}

// edit has one sidecar reload its config. Any others keep theirs, as in a gradual roll-out.
func (w *world) edit(p *process) {
	n := w.rng.IntN(len(w.routeSet.versions))
	edited := w.policyOf(w.routeSet.versions[n])
	if p.engine == nil || edited == nil {
		return
	}
	p.Go(func() {
		err := p.engine.Reload(edited)
		w.checkError(err)
		w.reach("edits", err == nil)
		w.note("%s: reloads config %d: %v", p.name, n, err)
	})
}
