package initconfig

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/initconfig/openapi"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// apiProposal is an upstream and its routes, proposed from an OpenAPI description.
type apiProposal struct {
	*openapi.Document
	name, url string
	// base is the path of the description's server.
	base    wire.Path
	routes  []*route
	servers []string
	schemes []openapi.Scheme
	// isAlone is true if the config has no other upstream.
	isAlone bool
	// profile names a built-in profile for the same API, if there is one.
	profile string
}

func proposeAPI(o Options, givenURL string) (*apiProposal, error) {
	document, err := openapi.Load(o.OpenAPI)
	if err != nil {
		return nil, err
	}
	d, writes := &apiProposal{Document: document, name: o.name()}, document.Writes()
	if err := document.Err(); err != nil {
		return nil, fmt.Errorf("%s: %w", o.OpenAPI, err)
	}
	d.servers = document.Servers()
	servers := d.servers
	if servers == nil && len(writes) > 0 {
		servers = writes[0].Servers
	}
	var server string
	if len(servers) > 0 {
		server = servers[0]
	}
	if slices.Contains(servers, strings.TrimRight(givenURL, "/")) {
		server = strings.TrimRight(givenURL, "/")
	}
	d.url, err = chooseURL(server, givenURL)
	if err != nil {
		return nil, err
	}
	if parsed, err := url.Parse(server); err == nil {
		d.base, _ = wire.CleanPath(parsed.EscapedPath())
	}
	reads := document.Reads()
	all, names := propose(writes, reads, server), uniqueNames{}
	index := indexItems(all, reads) // the writes that are not chosen get no route, but may serve as undos
	for _, r := range all {
		r.setName(names)
		if o.Only == nil || slices.ContainsFunc(o.Only, func(prefix string) bool { return strings.HasPrefix(r.Path, prefix) }) {
			d.routes, r.undo = append(d.routes, r), index.undoOf(r)
		}
	}
	err = excludeDisabled(d.routes, all)
	d.isAlone, d.profile = len(o.Profiles) == 0, profileAt(cmp.Or(server, d.url), document.Title())
	d.schemes = document.Schemes()
	switch {
	case document.Err() != nil:
		return nil, fmt.Errorf("%s: %w", o.OpenAPI, document.Err())
	case err != nil:
		return nil, err
	case len(d.routes) > 0:
		return d, nil
	case len(writes) > 0:
		return nil, fmt.Errorf("no write in %s has a path that begins with the prefix in --only; the first write's path is %s", o.OpenAPI, commentText(writes[0].Path))
	default:
		return nil, errors.New(strings.TrimSpace(o.OpenAPI + " describes no POST, PUT, PATCH or DELETE, so there is nothing to guard. " + unresolvedNote(document)))
	}
}

// chooseURL prefers the given URL. If that has no path, it gets the path of the description's server, or no route would match.
func chooseURL(server, given string) (string, error) {
	parsed, err := url.Parse(server)
	usable := err == nil && !strings.ContainsAny(server, "{}?#") && parsed.User == nil
	if given != "" {
		if u, err := url.Parse(given); err == nil && u.Path == "" && usable {
			if base, _ := wire.CleanPath(parsed.EscapedPath()); len(base) > 0 {
				return given + (&url.URL{Path: base.String()}).EscapedPath(), nil
			}
		}
		return given, nil
	}
	if usable {
		if _, err := wire.ParseOrigin(parsed.Scheme, parsed.Host); err == nil {
			return server, nil
		}
	}
	return "", errors.New("the description gives no complete http or https URL for its server; add --url https://HOST")
}

func (d *apiProposal) writeUpstream(p *yamlWriter) {
	p.line("  %s:", scalar(d.name))
	if title := d.Title(); title != "" {
		p.line("    # %s", commentText(title))
	}
	if d.profile != "" {
		p.line("    # REVIEW: the built-in profile knows this API better. `sidecar profiles %s` prints it.", d.profile)
	}
	p.line("    url: %s", scalar(d.url))
	var credentials []string
	var rotates bool
	listed := map[string]bool{}
	for _, s := range d.schemes {
		rotates = rotates || s.Type == "oauth2" || s.Type == "openIdConnect"
		header := s.In == "header" && isHeaderName(s.Name) && !wire.NameIn(s.Name, []string{"Authorization", "Host", "Content-Length"})
		if credential := s.In + "." + s.Name; s.Type == "apiKey" && (header || s.In == "query" && s.Name != "") && !listed[credential] {
			credentials, listed[credential] = append(credentials, credential), true
		}
	}
	p.credentials(credentials)
	if rotates {
		p.refreshedTokens()
	}
}

func (d *apiProposal) writeRoutes(p *yamlWriter) {
	p.line(`
# These routes are proposals. Read each line marked REVIEW, and remove the "# " from what you accept.
# No undo is switched on until you do.
#
# A route needs no key: an equal retry gets the first response, and a reworded one is refused.`)
	if d.count(func(r *route) bool { return r.keyIn != "" }) > 0 {
		p.line("# Set each upstream_key's ttl to how long the API keeps a key. The ttl here is short, because the description does not say.")
	}
	upstream := &upstreamRoutes{name: d.name, base: d.base, routes: d.routes}
	p.routes([]*upstreamRoutes{upstream}, d.isAlone)
}

func (d *apiProposal) count(matches func(*route) bool) (n int) {
	for _, r := range d.routes {
		if matches(r) {
			n++
		}
	}
	return n
}

func (d *apiProposal) notes() string {
	off := d.count(func(r *route) bool { return r.disabledReason != "" })
	text := fmt.Sprintf("Routes: %d on, %d commented out. Undos: 0 on, %d commented out.\nRead the lines marked REVIEW.\n",
		len(d.routes)-off, off, d.count(func(r *route) bool { return r.undo != nil }))
	if len(d.servers) > 1 {
		text += fmt.Sprintf("The description has %d servers. The config has %s; --url chooses another.\n", len(d.servers), commentText(d.url))
	}
	if d.profile != "" {
		text += fmt.Sprintf("This API has a built-in profile, with tested routes, lookups and undos. To use it instead: sidecar init %s\n", d.profile)
	}
	if len(d.routes) > manyRoutes {
		text += "For just the routes that your program uses: sidecar learn --openapi FILE -- YOUR PROGRAM\n"
	}
	return text + unresolvedNote(d.Document)
}

// manyRoutes is more than a person would read.
const manyRoutes = 30

func unresolvedNote(d *openapi.Document) string {
	if len(d.Unresolved) == 0 {
		return ""
	}
	// A remote reference can have a credential in it.
	first, _, _ := strings.Cut(slices.Min(slices.Collect(maps.Keys(d.Unresolved))), "?")
	return fmt.Sprintf("References that lead out of the description's folder, or nowhere, were not followed (%d, such as %s). "+
		"What lies behind them is left out; bundle the description into one file.\n", len(d.Unresolved), commentText(cmp.Or(first[strings.LastIndex(first, "@")+1:], `""`)))
}
