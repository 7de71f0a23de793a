package likeness

import (
	"bytes"
	"slices"
	"strings"
)

// maxSortedFields bounds the time of a comparison. The lists of a larger request must keep their order.
const maxSortedFields = 2048

// compare also returns the pairs of fields on which its verdict rests. They are nil if the hashes decided.
func compare(first, second *Profile) (Degree, []pair) {
	if first.Targets != second.Targets {
		return Different, nil
	} else if first.Values == second.Values {
		return SameValues, nil
	}
	if bytes.Compare(first.Values[:], second.Values[:]) > 0 { // one order for both calls keeps the result symmetric
		degree, pairs := compare(second, first)
		for i, p := range pairs {
			pairs[i] = pair{p.second, p.first}
		}
		return degree, pairs
	}
	a, b := first.fields(), second.fields()
	pathsA, pathsB := pathsOf(a), pathsOf(b)
	pairs := align(a, b, pathsA, pathsB)
	if mayBeOneCall(pairs, first.urlPath()) {
		return Reworded, pairs
	}
	if max(len(a), len(b)) > maxSortedFields {
		return Different, nil
	}
	sortedA, sortedB := sortedPaths(a), sortedPaths(b)
	if slices.Equal(pathsA, sortedA) && slices.Equal(pathsB, sortedB) {
		return Different, nil
	}
	pairs = align(a, b, sortedA, sortedB)
	if mayBeOneCall(pairs, first.urlPath()) {
		return Reworded, pairs
	}
	return Different, nil
}

// hasValue is false of a field that is absent, or that says nothing about the call.
func (f *field) hasValue() bool { return f != nil && f.role <= prose }

func mayBeOneCall(pairs []pair, urlPath string) bool {
	var texts []pair
	for _, p := range pairs {
		a, b := p.first, p.second
		switch {
		case !a.hasValue() || !b.hasValue():
		case a.role == prose && b.role != target || b.role == prose && a.role != target:
			if a.loose != b.loose {
				texts = append(texts, p)
			}
		case !mayBeOneValue(a, b):
			return false
		}
	}
	return extrasAreOptional(pairs) && (texts == nil || saySameThing(texts, newContext(pairs, urlPath)))
}

func mayBeOneValue(a, b *field) bool {
	switch {
	case a.loose != b.loose:
		return false
	case a.shape != b.shape:
		return a.exact == b.exact
	case a.shape == phoneShape:
		return mayBeOnePhone(a, b)
	case a.shape == timeShape:
		return mayBeOneTime(a, b)
	}
	return a.detail == b.detail || a.detail == "" || b.detail == ""
}

// extrasAreOptional judges the fields that only one request has a value for.
func extrasAreOptional(pairs []pair) bool {
	shared, extras := map[string]bool{}, [2][]*field{}
	clears := false
	for _, p := range pairs[2:] {
		for side, f := range [2]*field{p.first, p.second} {
			other := [2]*field{p.second, p.first}[side]
			switch {
			case f == nil || f.role == empty && f.Path == "body":
			case f.hasValue() && other.hasValue():
				shared[withoutIndexes(f.Path)] = true
			case f.role == empty:
				clears = clears || other == nil || other.role != empty
			case !f.hasValue(), f.shape == timeShape && other != nil && other.role == noise && other.exact == f.exact:
			case f.role == target, f.kind == stateName, f.shape == timeShape && other != nil && other.role == noise:
				return false
			default:
				extras[side] = append(extras[side], f)
			}
		}
	}
	changes := [2]bool{}
	for side, fields := range extras {
		for _, f := range fields {
			if shared[withoutIndexes(f.Path)] { // one more item in a list
				return false
			}
			changes[side] = changes[side] || !f.isRemarkOrDefault()
		}
	}
	if len(shared) == 0 { // with nothing in common, an extra field is the whole call
		return !changes[0] && !changes[1] && !clears && !slices.ContainsFunc(slices.Concat(extras[0], extras[1]), isNotAnnotation)
	}
	return !changes[0] || !changes[1]
}

func isNotAnnotation(f *field) bool { return f.kind != annotationName }

func (f *field) isRemarkOrDefault() bool {
	return f.kind == annotationName || f.kind == currencyName || defaults[strings.ToLower(f.loose)] || f.shape == numberShape && f.role == choice
}

var defaults = set(`false none default normal standard auto`)
