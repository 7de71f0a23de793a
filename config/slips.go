package config

import (
	"regexp"
	"slices"
	"strings"
)

// This file finds what is valid, and almost surely not what was meant.

var (
	// A value is written ${…}. As {response.body.id} or {{…}} it would be sent as it stands, and so would a path's {id}.
	bareValue     = regexp.MustCompile(`(?:^|[^${])(\{\{?\s*(?:request|response|effect|before|current)\.[\w.]+\s*\}\}?)`)
	bareParameter = regexp.MustCompile(`/(\{[\w.-]+\})`)
)

// Requests lists those that the sidecar may make for the route. Some are empty.
func (r *Route) Requests() []Request {
	requests := []Request{r.Before.AsRequest()}
	if r.Lookup != nil {
		requests = append(requests, r.Lookup.Request)
	}
	if r.Undo != nil {
		requests = append(requests, r.Undo.Request, r.Undo.Read.AsRequest())
		if r.Undo.NotFound != nil {
			requests = append(requests, r.Undo.NotFound.Read.AsRequest())
		}
		for _, step := range r.Undo.Steps {
			requests = append(requests, step.Request)
		}
	}
	return requests
}

// checkPlaceholders matters most for an undo, whose DELETE would get a 404 and count as done.
func (d *decoder) checkPlaceholders(r *Route) {
	for _, request := range r.Requests() {
		path, _, _ := strings.Cut(request.Request.Value, "?")
		if m := bareParameter.FindStringSubmatch(path); m != nil && !bareValue.MatchString(path) {
			d.fail(request.Request.Pos, "%s would be sent as it is written; write ${response.body.id} or the like, or ${request.params.id} for a part of the matched path", m[1])
		}
		texts := slices.Concat(request.Body.texts(), request.Arguments.texts(), []Text{request.Request})
		for _, field := range slices.Concat(request.Form, request.Headers) {
			texts = append(texts, field.Value)
		}
		for _, t := range texts {
			if m := bareValue.FindStringSubmatch(t.Value); m != nil {
				d.fail(t.Pos, "%s would be sent as it is written; write ${%s}", m[1], strings.Trim(m[1], "{ }"))
			}
		}
	}
}

func (n *Node) texts() (texts []Text) {
	if n == nil {
		return nil
	}
	for _, item := range n.Items {
		texts = append(texts, item.texts()...)
	}
	for _, f := range n.Fields {
		texts = append(texts, f.Value.texts()...)
	}
	return append(texts, Text{n.Text, n.Pos})
}

// ownWordFor gives the setting that other tools know by this name, or else the name.
func ownWordFor(name string) string {
	switch name {
	case "rollback", "compensate", "compensation", "revert", "cancel":
		return "undo"
	case "path", "method":
		return "match"
	case "idempotency_key":
		return "key"
	}
	return name
}
