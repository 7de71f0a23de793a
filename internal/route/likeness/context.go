package likeness

import (
	"strings"
)

// context is what two requests agree on besides the texts that differ. The more that is, the less the texts must share.
type context struct {
	urlPath string
	// anchors counts the agreed values that identify the call.
	anchors                                  int
	hasMoney, hasDate, hasVerdict, hasChoice bool
	// isPinned is true if the calls agree on a date with its time of day, or on a title. Two calls seldom share those.
	isPinned bool
	// agreed holds the agreed values. A text may repeat them or not.
	agreed []string
	// secrets holds each request's passwords, which its texts may quote.
	secrets [2][]string
}

// actions are the last segments of paths that do one thing to one object, whatever text comes with it.
var actions = set(`approve reject decline deny accept cancel close reopen resolve refund void suspend ban block archive merge escalate
	revoke terminate deactivate dismiss acknowledge complete rollback restart`)

func newContext(pairs []pair, urlPath string) *context {
	c := &context{urlPath: strings.ToLower(urlPath)}
	segments := strings.Split(c.urlPath, "/")
	c.hasVerdict = actions[segments[len(segments)-1]]
	c.agreed = append(c.agreed, urlPath)
	if hasID(c.urlPath) {
		c.anchors++
	}
	counted := map[string]bool{}
	for _, p := range pairs[2:] {
		for side, f := range [2]*field{p.first, p.second} {
			if f != nil && f.kind == passwordName && len(f.Value) >= 4 && len(c.secrets[side]) < 4 {
				c.secrets[side] = append(c.secrets[side], f.Value)
			}
		}
		f := p.first
		if !f.hasValue() || !p.second.hasValue() || f.loose != p.second.loose {
			continue
		}
		c.agreed = append(c.agreed, f.Value, p.second.Value)
		c.hasMoney = c.hasMoney || f.shape == numberShape && f.role == target && (f.kind == amountName || f.detail != "")
		isDate := f.shape == timeShape && f.role == target
		c.hasDate = c.hasDate || isDate
		c.isPinned = c.isPinned || isDate && strings.Contains(f.exact, "T") && !strings.Contains(f.exact, "T00:00:00") || f.isTitle() && strings.Contains(f.loose, " ")
		c.hasChoice = c.hasChoice || f.role == choice && f.shape != booleanShape
		c.hasVerdict = c.hasVerdict || f.kind == stateName || f.role == choice && namesDecision(f.loose)
		if path := withoutIndexes(f.Path); !counted[path] && f.isAnchor() {
			counted[path] = true
			c.anchors++
		}
	}
	return c
}

func (f *field) isTitle() bool { return f.role == prose && titles[strings.ToLower(f.name)] }

var titles = set(`title subject summary headline betreff titel titre titulo 标题 件名`)

// isAnchor leaves out what a program sends with every message, such as its sender and its format.
func (f *field) isAnchor() bool {
	if name := strings.ToLower(f.name); name == "from" || name == "sender" || name == "username" {
		return false
	}
	return f.role == target || f.role == prose && len(f.loose) >= 12
}

// weight is how much a text says about which call this is.
type weight int

const (
	remark  weight = iota // explains a call that its other fields identify
	message               // is what the call delivers
	label                 // names something, so every word counts
)

func (c *context) weightOf(f *field) weight {
	name := strings.TrimSuffix(strings.ToLower(f.name), "s")
	parent, _ := cutLastName(f.Path)
	isLineItem := strings.Contains(parent, "[") && !f.Undeclared && (name == "description" || name == "desc")
	isCollection := strings.Contains(c.urlPath[strings.LastIndexByte(c.urlPath, '/')+1:], name) // a note that is posted to /notes
	switch f.kind {
	case annotationName:
		identified := c.hasMoney || c.hasVerdict || c.anchors >= 2 || c.anchors == 1 && name != "description" && name != "comment"
		if identified && !isLineItem && !isCollection {
			return remark
		}
	case proseName:
		accompanies := c.hasVerdict && c.anchors > 0 && !f.isTitle() || name == "message" && (c.hasMoney || c.anchors >= 3)
		if accompanies && !isCollection {
			return remark
		}
	case labelName:
		if name != "name" || strings.Count(f.loose, " ") < 3 { // a longer name is a title
			return label
		}
	case idName, entityName, recipientName, stateName, settingName, scheduleName, amountName, countName:
		return label
	}
	return message
}

// leastOverlap is the share of their words that the two versions of a message must have in common.
func (c *context) leastOverlap(f *field) float64 {
	switch {
	case f.kind == unknownName && strings.Count(f.loose, " ") < 3: // so short a value may name a thing
	case c.isPinned:
		return 0
	case c.hasDate || c.hasMoney || c.anchors >= 3, f.kind == unknownName && c.anchors > 0 && c.hasChoice:
		return 0.2
	}
	return 0.4
}
