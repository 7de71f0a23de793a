package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"
)

var traceURL = regexp.MustCompile(`^https?://[^/?#\s{]+[/?#].*\{trace_id\}`)

// IsDatabaseURL reports whether text is a database's URL, and not a directory.
func IsDatabaseURL(text string) bool {
	return strings.HasPrefix(text, "postgres://") || strings.HasPrefix(text, "postgresql://")
}

// check validates the rules that the settings' types cannot express. It also fills in the defaults that depend on other
// settings.
func (d *decoder) check(c *Config, root *Node) {
	d.checkAddresses(c, root)
	if link := c.Admin.TraceURL; !link.IsZero() && !traceURL.MatchString(link.Value) {
		d.fail(link.Pos, "trace_url must begin with http:// or https:// and a host, and then have {trace_id}, such as http://localhost:16686/trace/{trace_id}")
	}
	if url := c.Store.URL; !url.IsZero() && !IsDatabaseURL(url.Value) { // it is not quoted, since it may hold a password
		d.fail(url.Pos, "store.url must begin with postgres:// or postgresql://. It takes no ${…}; to keep it out of the file, set SIDECAR_STORE_URL")
	}
	if lease := c.Store.Lease.Std(); lease < time.Second || lease > 10*time.Minute {
		d.fail(root.posOf("store", "lease"), "lease must be from 1s to 10m")
	}
	d.oneOf("mode", c.Mode, "enforce", "observe")
	d.checkAccess(c.Access, root.get("access"))
	checkRange(d, root.posOf("limits", "request_body"), "request_body", c.Limits.RequestBody, 1, 1<<30)
	checkRange(d, root.posOf("limits", "response_body"), "response_body", c.Limits.ResponseBody, 1, 1<<30)
	checkRange(d, root.posOf("limits", "headers"), "headers", c.Limits.Headers, 256, 1<<20)
	checkRange(d, root.posOf("limits", "json_depth"), "json_depth", c.Limits.JSONDepth, 1, 5000)
	d.positive(root.posOf("runs", "idle"), "idle", c.Runs.Idle)
	checkRange(d, root.posOf("runs", "max_effects"), "max_effects", c.Runs.MaxEffects, 1, maxEffects)

	var upstreams []string
	isUpstream := map[string]bool{}
	for _, u := range c.Upstreams {
		upstreams, isUpstream[u.Name.Value] = append(upstreams, u.Name.Value), true
		d.checkUpstream(u.Name, u.Value)
	}
	for _, own := range []Text{c.Defaults.Name, c.Defaults.ID, c.Defaults.Match} {
		if !own.IsZero() {
			d.fail(own.Pos, "name, id and match belong to one route, and cannot be defaults")
			return
		}
	}
	d.checkSettings(&c.Defaults, root.get("defaults"))
	names, ids := map[string]Pos{}, map[string]Pos{}
	choices := strings.Join(upstreams, ", ")
	for i, r := range c.Routes {
		n := root.get("routes").Items[i]
		if r.Name.IsZero() || r.Match.IsZero() {
			d.fail(n.Pos, "a route needs a name and a match, such as `match: POST /orders`")
			continue
		}
		d.unique(names, "name", r.Name)
		r.ID = cmp.Or(r.ID, r.Name)
		if r.ID != r.Name || names[r.Name.Value] == r.Name.Pos {
			d.unique(ids, "id", r.ID)
		}
		if r.Upstream.IsZero() && len(upstreams) == 1 && !r.IsFunction() {
			r.Upstream.Value = upstreams[0]
		}
		switch {
		case r.IsFunction():
			d.checkFunctionRoute(n)
		case r.Upstream.IsZero():
			d.fail(n.Pos, "route %q needs an upstream, one of: %s", r.Name.Value, choices)
		case !isUpstream[r.Upstream.Value]:
			d.fail(r.Upstream.Pos, "upstream %q is not under `upstreams`, which has: %s", r.Upstream.Value, choices)
		}
		d.checkSettings(r, n)
	}
}

func (d *decoder) checkAddresses(c *Config, root *Node) {
	taken := map[Address]string{}
	take := func(a Address, path ...string) {
		setting := strings.Join(path, ".")
		if other, ok := taken[a]; ok && a != "" && !strings.HasSuffix(string(a), ":0") {
			pos := root.posOf(path...)
			if path[0] == "admin" && root.get("admin").get("listen") == nil {
				pos = root.posOf("listen")
			}
			d.fail(pos, "%s and %s are both %s; give them different ports", setting, other, a)
		}
		taken[a] = setting
	}
	take(c.Listen, "listen")
	take(c.Admin.Listen, "admin", "listen")
	for _, u := range c.Upstreams {
		if u.Value != nil {
			take(u.Value.Listen, "upstreams", u.Name.Value, "listen")
		}
	}
}

// An upstream's name is a path segment. None begins with "_", which keeps /_sidecar free.
var upstreamName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

func (d *decoder) checkUpstream(name Text, u *Upstream) {
	if !upstreamName.MatchString(name.Value) {
		d.fail(name.Pos, "upstream %q: a name must begin with a letter or digit, and have only letters, digits, dots, dashes and underscores", name.Value)
	}
	if u == nil || u.URL.IsZero() && u.Protocol.IsZero() {
		d.fail(name.Pos, "upstream %q needs a url", name.Value)
		return
	}
	d.checkProtocol(name, u)
	if u.URL.IsZero() && u.Protocol.Value != "mcp" {
		d.fail(name.Pos, "upstream %q needs a url", name.Value)
	} else if u.URL.IsZero() && (u.Listen != "" || u.Dial != "" || u.Headers != nil || u.TLS != TLS{} || !u.Proxy.IsZero() || u.HTTP2 || u.OAuth2 != nil) {
		d.fail(name.Pos, "upstream %q has no url, so it is a stdio server, and takes no listen, dial, headers, tls, proxy, http2 or oauth2", name.Value)
	}
	if !strings.Contains(u.Tenant.Value, "${") {
		d.oneOf("tenant", u.Tenant, "strict", "credentials", "single", "${expression}")
	}
	d.oneOf("unmatched", u.Unmatched, "pass", "guard", "deny")
	if u.TLS.Cert.IsZero() != u.TLS.Key.IsZero() {
		d.fail(cmp.Or(u.TLS.Cert, u.TLS.Key).Pos, "tls.cert and tls.key go together; name the same file twice if it holds both")
	}
}

func (d *decoder) checkSettings(r *Route, n *Node) {
	d.oneOf("key", r.Key.Mode, "auto", "required", "derived", "none", "[a list of expressions]")
	if r.GeneratedKeys && (r.Read || len(r.Key.Parts) > 0 || !r.Key.Mode.IsZero() && r.Key.Mode.Value != "auto") {
		d.fail(n.posOf("generated_keys"), "generated_keys applies only to writes under `key: auto`; remove it, or set it to false")
	}
	d.oneOf("on_change", r.OnChange, "refuse", "replay")
	d.oneOf("on_unknown", r.OnUnknown, "hold", "retry")
	d.positive(n.posOf("ttl"), "ttl", r.TTL)
	d.positive(n.posOf("window"), "window", r.Window)
	d.positive(n.posOf("timeout"), "timeout", r.Timeout)
	if k := r.UpstreamKey; k != nil {
		if k.Header.IsZero() == k.Field.IsZero() {
			d.fail(n.posOf("upstream_key"), "upstream_key needs either header or field")
		}
		if k.TTL <= r.Timeout {
			d.fail(n.posOf("upstream_key", "ttl"), "upstream_key.ttl must be longer than the route's timeout of %s, or no call could be sent again", r.Timeout.Std())
		}
		d.oneOf("on_abort", k.OnAbort, "hold", "resend")
		if k.Quoted && !k.Field.IsZero() {
			d.fail(n.posOf("upstream_key", "quoted"), "upstream_key.quoted applies to a header, and cannot be used with field")
		}
	}
	if s := r.SafeResend; s != nil && (s.When.IsZero() || s.TTL <= 0) {
		d.fail(n.posOf("safe_resend"), "safe_resend needs `when` and `ttl`")
	}
	if l := r.Lookup; l != nil {
		if l.Line() == "" || l.Found.IsZero() {
			d.fail(l.Pos, "lookup needs `request` and `found`")
		}
		checkRange(d, n.posOf("lookup", "status"), "status", l.Status, 200, 399)
		if next := l.NextPage; next != nil && (next.When.IsZero() || len(next.Query) == 0 || !l.Tool.IsZero()) {
			d.fail(n.posOf("lookup", "next_page"), "lookup.next_page needs `when` and `query`, and cannot be used with a tool")
		}
	}
	for _, p := range r.polls() {
		if p.Line() == "" || p.Done.IsZero() {
			d.fail(p.Pos, "poll needs `request` and `done`")
		}
		d.positive(p.Pos, "poll.every", p.Every)
		d.positive(p.Pos, "poll.timeout", p.Timeout)
	}
	if r.Undo != nil {
		d.checkUndo(r.Undo, n.get("undo"))
	}
	d.checkGuards(r, n)
	d.checkPlaceholders(r)
}

func (d *decoder) checkUndo(u *Undo, n *Node) {
	own := u.Request
	switch {
	case (own.Line() == "") == (len(u.Steps) == 0):
		d.fail(u.Pos, "undo needs either a request or steps")
	case len(u.Steps) > 0 && (own.Headers != nil || own.Body != nil || own.Form != nil || own.Operation != Operation{} || !u.When.IsZero() || u.Poll != nil):
		d.fail(u.Pos, "with steps, put `headers`, `body`, `form`, `when` and `poll` in each step")
	}
	for i, step := range u.Steps {
		if step.Line() == "" {
			d.fail(n.get("steps").Items[i].Pos, "a step needs a request")
		}
	}
	if !u.Require.IsZero() && u.Read.IsZero() {
		d.fail(u.Require.Pos, "undo.require needs undo.read, which fetches `current`")
	}
	if check := u.NotFound; check != nil && (check.Read.Line.IsZero() || check.Gone.IsZero()) {
		d.fail(n.posOf("not_found"), "undo.not_found needs `gone`, and a `read` that is a method and a path, such as GET /orders/1")
	}
	d.oneOf("order", u.Order, "reverse", "any")
	d.checkAttempts(n.posOf("attempts"), u.Attempts)
}

func (d *decoder) checkAttempts(pos Pos, attempts *int) {
	if attempts != nil {
		checkRange(d, pos, "attempts", *attempts, 1, 1000)
	}
}

// posOf returns the position of the setting at path, or else of its nearest parent that the file has.
func (n *Node) posOf(path ...string) Pos {
	if n == nil {
		return Pos{}
	}
	if len(path) == 0 || n.get(path[0]) == nil {
		return n.Pos
	}
	return n.get(path[0]).posOf(path[1:]...)
}

func (d *decoder) oneOf(name string, t Text, choices ...string) {
	if !t.IsZero() && !slices.Contains(choices, t.Value) {
		d.fail(t.Pos, "%s: %q is not one of: %s", name, t.Value, strings.Join(choices, ", "))
	}
}

func (d *decoder) unique(seen map[string]Pos, what string, t Text) {
	if first, ok := seen[t.Value]; ok {
		d.fail(t.Pos, "the route %s %q is already used on line %d", what, t.Value, first.Line)
		return
	}
	seen[t.Value] = t.Pos
}

func (d *decoder) positive(pos Pos, name string, v Duration) {
	if v <= 0 {
		d.fail(pos, "%s must be more than zero", name)
	}
}

func checkRange[T Size | int](d *decoder, pos Pos, name string, v, lowest, highest T) {
	if v < lowest || v > highest {
		d.fail(pos, "%s: %v is not between %v and %v", name, v, lowest, highest)
	}
}
