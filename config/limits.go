package config

import "fmt"

// The limits of a config. docs/limits.md states them.
const (
	MaxFileSize = Size(1 << 20)

	// Aliases, defaults and profiles multiply what a file says, so these two apply to the config as it is expanded.
	maxValues = 1_000_000
	maxText   = Size(16 << 20)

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
	values int
	text   Size
}

// spend counts one value. at is what an error blames.
func (b *budget) spend(text string, at Pos) error {
	b.values, b.text = b.values+1, b.text+Size(len(text))
	const expanded = "with its aliases, defaults and profiles written out, the config"
	switch {
	case b.values > maxValues:
		return at.Errorf("%s has more than %d values", expanded, maxValues)
	case b.text > maxText:
		return at.Errorf("%s has more than %s of text", expanded, maxText)
	}
	return nil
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
		if err := b.spend(f.Name.Value, at); err != nil {
			return err
		}
		if err := b.spendOn(f.Value, at); err != nil {
			return err
		}
	}
	return b.spend(n.Text, at)
}
