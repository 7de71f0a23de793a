package config

import (
	"fmt"
	"strings"
)

// The limits of a config. docs/reference/limits.md states them.
const (
	MaxFileSize = Size(1 << 20)

	// Aliases, defaults and profiles multiply what a file says, so these apply to the config as it is expanded.
	maxValues       = 1_000_000
	maxText         = Size(32 << 20)
	maxPlaceholders = 100_000
	// These apply before the defaults and the profiles. Aliases are expanded in memory, so they are lower.
	maxFileValues = 250_000
	maxFileText   = Size(8 << 20)
	// A route is stored with its upstream. These keep that well within what a store and a backup take for one record.
	maxRouteValues = 100_000
	maxRouteText   = Size(1 << 20)

	maxNesting   = 100
	maxUpstreams = 2000
	// maxListLength is for lists of names and expressions, which every call goes through.
	maxListLength = 256

	// MaxMistakes is how many mistakes are reported at once.
	MaxMistakes = 100
)

// ErrMoreMistakes follows the last mistake that is reported.
var ErrMoreMistakes = fmt.Errorf("only the first %d mistakes are shown", MaxMistakes)

// budget counts the size of a config while it is expanded, so that the work stops as soon as a limit is passed.
type budget struct {
	values, placeholders int
	text                 Size
}

// sizeOf is the size of one value. The name of a value counts only as text.
func sizeOf(text string) budget {
	return budget{values: 1, placeholders: strings.Count(text, "${"), text: Size(len(text))}
}

func (b budget) minus(other budget) budget {
	return budget{b.values - other.values, b.placeholders - other.placeholders, b.text - other.text}
}

// add fails if a limit is then passed. at is what the error blames.
func (b *budget) add(more budget, at Pos) error {
	*b = budget{b.values + more.values, b.placeholders + more.placeholders, b.text + more.text}
	const expanded = "with its aliases, defaults and profiles written out, the config"
	switch {
	case b.values > maxValues:
		return at.Errorf("%s has more than %d values", expanded, maxValues)
	case b.placeholders > maxPlaceholders:
		return at.Errorf("%s has ${…} more than %d times", expanded, maxPlaceholders)
	case b.text > maxText:
		return at.Errorf("%s has more than %s of text", expanded, maxText)
	}
	return nil
}

// checkRouteSize refuses a route that is too large to store.
func checkRouteSize(route, upstream *Node) error {
	var size budget
	err := size.spendOn(&Node{Items: []*Node{route, upstream}}, route.Pos)
	if err == nil && (size.values > maxRouteValues || size.text > maxRouteText) {
		return route.Pos.Errorf("this route and its upstream have more than %d values or %s of text, the limit for a route", maxRouteValues, maxRouteText)
	}
	return err
}

// spendOn counts one more copy of n, which may be nil.
func (b *budget) spendOn(n *Node, at Pos) error {
	if n == nil {
		return nil
	}
	for _, item := range n.Items {
		if err := b.spendOn(item, at); err != nil {
			return err
		}
	}
	for _, f := range n.Fields {
		if err := b.add(budget{text: Size(len(f.Name.Value))}, at); err != nil {
			return err
		}
		if err := b.spendOn(f.Value, at); err != nil {
			return err
		}
	}
	return b.add(sizeOf(n.Text), at)
}
