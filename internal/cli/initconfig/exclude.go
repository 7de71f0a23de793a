package initconfig

import "github.com/idempotency-sidecar/sidecar/config"

// routeTree holds routes by the segments of their paths, so that the routes which match a path are found without a scan.
type routeTree struct {
	children map[segment]*routeTree
	routes   []*route
}

// unnamed is the segment without its parameter's name.
func (s segment) unnamed() segment {
	key := segment{prefix: s.prefix, suffix: s.suffix}
	if s.param != "" {
		key.param = "_"
	}
	return key
}

func (t *routeTree) add(r *route) {
	for _, s := range r.path.segments {
		if t.children == nil {
			t.children = map[segment]*routeTree{}
		}
		if t.children[s.unnamed()] == nil {
			t.children[s.unnamed()] = new(routeTree)
		}
		t = t.children[s.unnamed()]
	}
	t.routes = append(t.routes, r)
}

// appendCovering appends the routes that have, for each of the segments, an equal one or a whole parameter.
func (t *routeTree) appendCovering(found []*route, segments []segment) []*route {
	if t == nil {
		return found
	} else if len(segments) == 0 {
		return append(found, t.routes...)
	}
	equal, whole := segments[0].unnamed(), segment{param: "_"}
	if equal != whole {
		found = t.children[equal].appendCovering(found, segments[1:])
	}
	return t.children[whole].appendCovering(found, segments[1:])
}

// excludeDisabled gives each chosen route a condition that keeps it off the calls of the routes that are commented out.
func excludeDisabled(chosen, all []*route) error {
	var enabled routeTree
	for _, r := range chosen {
		if r.disabledReason == "" {
			enabled.add(r)
		}
	}
	size := 0
	for _, narrow := range all {
		if narrow.disabledReason == "" {
			continue
		}
		for _, wide := range enabled.appendCovering(nil, narrow.path.segments) {
			if wide.Method != narrow.Method {
				continue
			}
			if test := wide.path.excludeCondition(narrow.path); test != "" {
				wide.when, size = append(wide.when, test), size+len(test)
			}
		}
		if size > int(config.MaxFileSize) {
			return errTooManyRoutes
		}
	}
	return nil
}
