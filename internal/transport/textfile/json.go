package textfile

import (
	"bytes"
	"cmp"
	"math"
)

// JSONCount is how much a JSON document holds.
type JSONCount struct {
	// Values includes the names of members.
	Values int
	// Items are the values in lists. OuterItems are those in the lists that lie in no other list.
	Items, OuterItems int
}

// maxDepth is past the depth at which decoders give up, so that nothing beyond it needs counting.
const maxDepth = 1 << 16

// CountJSON counts by the punctuation alone, which is several times quicker than decoding. It does not validate.
// It stops as soon as a figure is past that of limit, where zero is no limit.
func CountJSON(content []byte, limit JSONCount) (count JSONCount) {
	limit = JSONCount{cmp.Or(limit.Values, math.MaxInt), cmp.Or(limit.Items, math.MaxInt), cmp.Or(limit.OuterItems, math.MaxInt)}
	var open []byte // the brackets and braces that have not been closed
	lists, expectsValue := 0, true
	for i := 0; i < len(content) && len(open) < maxDepth; i++ {
		c := content[i]
		switch c {
		case ' ', '\t', '\r', '\n':
			continue
		case ',', ':':
			expectsValue = true
			continue
		case ']', '}':
			if len(open) > 0 {
				if open[len(open)-1] == '[' {
					lists--
				}
				open = open[:len(open)-1]
			}
			continue
		}
		if expectsValue {
			count.Values++
			if len(open) > 0 && open[len(open)-1] == '[' {
				count.Items++
				if lists == 1 {
					count.OuterItems++
				}
			}
			if count.Values > limit.Values || count.Items > limit.Items || count.OuterItems > limit.OuterItems {
				break
			}
		}
		expectsValue = c == '[' || c == '{'
		switch c {
		case '[':
			open, lists = append(open, c), lists+1
		case '{':
			open = append(open, c)
		case '"':
			i = closingQuote(content, i)
		}
	}
	return count
}

// closingQuote gives the index at which the string that opens at start ends.
func closingQuote(content []byte, start int) int {
	for end := start; ; {
		n := bytes.IndexByte(content[end+1:], '"')
		if n < 0 {
			return len(content)
		}
		end += 1 + n
		backslashes := 0
		for content[end-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return end
		}
	}
}
