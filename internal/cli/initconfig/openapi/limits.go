package openapi

import (
	"errors"
	"fmt"
)

// The limits of a description, which docs/reference/limits.md states. GitHub's has half a million values, and two million with
// its references written out.
const (
	maxFileMiB        = 64
	maxFiles          = 10_000
	maxJSONValues     = 2_500_000
	maxYAMLIndicators = 1_200_000
	maxMerged         = 500_000

	// References and aliases make one object count many times. So the reading has an allowance, which grows with the file.
	baseAllowanceMiB = 16
	allowancePerByte = 4
	// valueWeight is what a member or an item costs besides its text.
	valueWeight = 32
)

var errLimit = errors.New("the limit for an API's description")

// usage is how much of each limit the description's files have taken together.
type usage struct{ bytes, jsonValues, yamlIndicators, merged int }

// stop ends all reading.
func (d *Document) stop(err error) { d.err, d.allowance = err, -1 }

// countYAMLIndicators counts the characters that can begin a key, an item or a comment, also those inside text.
// The parser builds the whole document before it returns, so the count must be taken without it.
func countYAMLIndicators(content []byte) (n int) {
	// The last bytes of Unicode's line breaks, which YAML takes for white space too, are above ASCII.
	isBlank := func(i int) bool { return i < 0 || i >= len(content) || content[i] <= ' ' || content[i] > '~' }
	for i, c := range content {
		switch c {
		case ':', ',', '[', '{':
			n++
		case '-', '?':
			if isBlank(i + 1) {
				n++
			}
		case '#':
			if isBlank(i - 1) {
				n++
			}
		}
	}
	return n
}

// spendOn takes an object's own size from the allowance, and reports whether that sufficed. Every object is read
// through resolve, which calls it, so the allowance bounds all work on the description.
func (d *Document) spendOn(o object) bool {
	if d.allowance < 0 {
		return false
	}
	for name, value := range o {
		d.allowance -= valueWeight + len(name)
		switch v := value.(type) {
		case string:
			d.allowance -= len(v)
		case []any:
			d.allowance -= valueWeight * len(v)
		}
	}
	return d.allowance >= 0
}

// Err is set if the description was too much to read. All that was read from it is then incomplete.
func (d *Document) Err() error {
	if d.err != nil || d.allowance >= 0 {
		return d.err
	}
	return fmt.Errorf("with references and aliases followed, its operations come to more than %d MiB plus %d times the file's size, %w",
		baseAllowanceMiB, allowancePerByte, errLimit)
}
