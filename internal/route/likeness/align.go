package likeness

import (
	"cmp"
	"hash/fnv"
	"maps"
	"slices"
	"strings"
)

// pair is what two requests have at one place. A field that is absent is nil.
type pair struct{ first, second *field }

// align pairs the fields that have the same path, given the path of each.
func align(first, second []field, firstPaths, secondPaths []string) []pair {
	pairs, waiting := make([]pair, 0, len(first)), make(map[string]int, len(first))
	for i := range first {
		waiting[pathKey(firstPaths[i])] = i
		pairs = append(pairs, pair{first: &first[i]})
	}
	for i := range second {
		j, found := waiting[pathKey(secondPaths[i])]
		if found && pairs[j].second == nil {
			pairs[j].second = &second[i]
		} else {
			pairs = append(pairs, pair{second: &second[i]})
		}
	}
	return pairs
}

// pathKey makes a value and a list of that one value meet.
func pathKey(path string) string { return strings.TrimSuffix(path, "[0]") }

func pathsOf(fields []field) []string {
	paths := make([]string, len(fields))
	for i, f := range fields {
		paths[i] = f.Path
	}
	return paths
}

// maxSortedDepth bounds how many levels of lists are sorted. In XML every element is a level.
const maxSortedDepth = 8

// item is one item of a list. Its sums depend on its content alone, so equal items sort alike in both requests.
type item struct {
	index string
	sums  [prose + 1]uint64 // by role, so that rewording moves an item as little as possible
}

// sortedPaths gives the paths that the fields would have if every list were sorted by content.
func sortedPaths(fields []field) []string {
	paths := pathsOf(fields)
	for depth := range maxSortedDepth {
		lists := map[string]map[string]*item{}
		for i, f := range fields {
			list, index, rest, found := cutIndex(paths[i], depth)
			if !found {
				continue
			}
			if lists[list] == nil {
				lists[list] = map[string]*item{}
			}
			if lists[list][index] == nil {
				lists[list][index] = &item{index: index}
			}
			if f.role <= prose {
				lists[list][index].sums[f.role] += hashOf(withoutIndexes(rest), f.loose, f.detail)
			}
		}
		if len(lists) == 0 {
			break
		}
		for _, items := range lists {
			renumber(items)
		}
		for i := range paths {
			if list, index, rest, found := cutIndex(paths[i], depth); found {
				paths[i] = list + "[" + lists[list][index].index + "]" + rest
			}
		}
	}
	return paths
}

// renumber hands a list's own indexes out again. In a form they may be ids, so none is made up.
func renumber(items map[string]*item) {
	indexes := slices.SortedFunc(maps.Keys(items), func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
	sorted := make([]*item, len(indexes))
	for i, index := range indexes {
		sorted[i] = items[index]
	}
	slices.SortStableFunc(sorted, func(a, b *item) int { return slices.Compare(a.sums[:], b.sums[:]) })
	for i, it := range sorted {
		it.index = indexes[i]
	}
}

// cutIndex splits a path around its index number n, from zero.
func cutIndex(path string, n int) (list, index, rest string, found bool) {
	start := 0
	for range n + 1 {
		open := strings.IndexByte(path[start:], '[')
		if open < 0 {
			return "", "", "", false
		}
		start += open + 1
	}
	index, rest, found = strings.Cut(path[start:], "]")
	return path[:start-1], index, rest, found
}

func hashOf(texts ...string) uint64 {
	hash := fnv.New64a()
	for _, text := range texts {
		hash.Write(append([]byte(text), 0))
	}
	sum := hash.Sum64()
	return (sum ^ sum>>29) * 0x9e3779b97f4a7c15 // sums of plain FNV hashes collide for swapped digits
}
