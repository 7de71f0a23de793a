package likeness

import (
	"math"
	"slices"
	"strings"
)

// maxAnalysed bounds the bytes of text that one comparison splits into words.
const maxAnalysed = 16 << 10

// passage is the words of one text, or of several.
type passage struct {
	words []word
	keys  map[string]bool
	texts map[string]bool
}

func newPassage(words []word) passage {
	p := passage{words, make(map[string]bool, len(words)), make(map[string]bool, len(words))}
	for _, w := range words {
		p.keys[w.key], p.texts[w.text] = true, true
	}
	return p
}

// without lists the words with a meaning that none of the others has.
func (p passage) without(others ...passage) (rest []word) {
	for _, w := range p.words {
		if w.hasMeaning() && !slices.ContainsFunc(others, func(o passage) bool { return o.keys[w.key] }) {
			rest = append(rest, w)
		}
	}
	return rest
}

// saySameThing compares the texts that differ between two requests which agree on everything else.
func saySameThing(texts []pair, c *context) bool {
	split, fits := splitAll(texts, c)
	if !fits {
		return false
	}
	var all, messages [2][]word
	for _, words := range split {
		all[0], all[1] = append(all[0], words[0]...), append(all[1], words[1]...)
	}
	whole, agreed := [2]passage{newPassage(all[0]), newPassage(all[1])}, c.agreedWords()
	least := 0.0
	for i, words := range split {
		t := textPair{newPassage(words[0]), newPassage(words[1]), max(c.weightOf(texts[i].first), c.weightOf(texts[i].second))}
		if t.conflicts(whole, agreed) {
			return false
		}
		if t.weight == message {
			least = max(least, c.leastOverlap(texts[i].first))
			messages[0], messages[1] = append(messages[0], words[0]...), append(messages[1], words[1]...)
		}
	}
	return overlap(messages[0], messages[1]) >= least
}

// splitAll reports false if the texts are too long to compare. Of long texts, it keeps only the parts around their difference.
func splitAll(texts []pair, c *context) (split [][2][]word, fits bool) {
	budget := maxAnalysed
	for _, p := range texts {
		a, b := withoutSecrets(p.first.loose, c.secrets[0]), withoutSecrets(p.second.loose, c.secrets[1])
		a, b = aroundDifference(a, b)
		budget -= len(a) + len(b) + 64
		if budget < 0 {
			return nil, false
		}
		split = append(split, [2][]word{wordsOf(a), wordsOf(b)})
	}
	return split, true
}

func withoutSecrets(text string, secrets []string) string {
	for _, secret := range secrets {
		text = strings.ReplaceAll(text, secret, " ")
	}
	return text
}

func aroundDifference(a, b string) (restOfA, restOfB string) {
	const margin = 256
	start, end := 0, 0
	for start < min(len(a), len(b)) && a[start] == b[start] {
		start++
	}
	for end < min(len(a), len(b))-start && a[len(a)-1-end] == b[len(b)-1-end] {
		end++
	}
	start, end = max(0, start-margin), max(0, end-margin)
	return a[start : len(a)-end], b[start : len(b)-end]
}

func (c *context) agreedWords() passage {
	const longest, budget = 256, 2 << 10
	var text strings.Builder
	for _, value := range slices.Compact(c.agreed) {
		if len(value) <= longest && text.Len() < budget {
			text.WriteString(value + "\n")
		}
	}
	return newPassage(wordsOf(text.String()))
}

// textPair is the two versions of one field.
type textPair struct {
	a, b passage
	weight
}

// conflicts reports whether the versions state different things. whole has all the texts of each request, since a fact
// may move from a title to a body.
func (t textPair) conflicts(whole [2]passage, agreed passage) bool {
	onlyA, onlyB := t.a.without(t.b), t.b.without(t.a)
	negated := t.a.count(negation) != t.b.count(negation)
	if t.weight == label {
		return negated || !slices.Equal(t.a.spellings(), t.b.spellings())
	}
	newA, newB := t.a.without(whole[1], agreed), t.b.without(whole[0], agreed)
	switch {
	case hasClass(onlyA, calendar) && hasClass(onlyB, calendar), t.factsConflict(onlyA, onlyB, newA, newB):
		return true
	case t.a.hasNameMissingIn(whole[1], agreed) && t.b.hasNameMissingIn(whole[0], agreed):
		return true
	case negated && (len(onlyA) == 0 || len(onlyB) == 0) && !statesNegation(onlyA) && !statesNegation(onlyB):
		return true
	case !negated && (areOpposed(onlyA, onlyB) || areOpposed(onlyB, onlyA)):
		return true
	}
	// In Chinese, the character for "not" is also part of many nouns.
	return (!negated || slices.ContainsFunc(onlyA, func(w word) bool { return w.unspaced })) && t.fillsOneTemplate()
}

// factsConflict judges the numbers and ids. only lists what the other version lacks, and new what the whole other request lacks.
func (t textPair) factsConflict(onlyA, onlyB, newA, newB []word) bool {
	numberInA, numberInB := hasClass(newA, number), hasClass(newB, number)
	factInBoth := slices.ContainsFunc(newA, word.isFact) && slices.ContainsFunc(newB, word.isFact)
	switch {
	case numberInA && numberInB:
		return true
	case t.weight == remark:
		return factInBoth && len(onlyA) == len(onlyB)
	case factInBoth || !numberInA && !numberInB:
		return factInBoth
	}
	// One version has a number of its own. That is more than a detail if it replaces another, or if the words changed around it.
	return t.a.count(number) == t.b.count(number) || len(onlyA) > 0 && len(onlyB) > 0 && !t.a.sharesNumberWith(t.b)
}

func hasClass(words []word, c class) bool {
	return slices.ContainsFunc(words, func(w word) bool { return w.class == c })
}

func (p passage) count(c class) (n int) {
	for _, w := range p.words {
		if w.class == c {
			n++
		}
	}
	return n
}

func (p passage) sharesNumberWith(other passage) bool {
	return slices.ContainsFunc(p.words, func(w word) bool { return w.class == number && other.keys[w.key] })
}

// spellings lists a label's words, sorted. Only an abbreviation counts as the word that it stands for.
func (p passage) spellings() (words []string) {
	for _, w := range p.words {
		_, isListed := synonyms[w.key]
		switch {
		case w.class == filler && !w.unspaced && articles[w.text]:
		case w.isFact() || isListed:
			words = append(words, w.key)
		default:
			words = append(words, strings.TrimSuffix(w.text, "s"))
		}
	}
	slices.Sort(words)
	return words
}

var articles = set(`a an the of and`)

// hasNameMissingIn takes a capital inside a sentence for the sign of a name, unless the text capitalises most words, as titles and German do.
func (p passage) hasNameMissingIn(other, agreed passage) bool {
	capitals, missing := 0, false
	for _, w := range p.words {
		if w.class == filler && germanWords[w.text] {
			return false
		}
		if w.capitalised && w.class == content {
			capitals++
			_, isCommonWord := synonyms[w.key]
			missing = missing || !isCommonWord && !other.texts[w.text] && !agreed.texts[w.text]
		}
	}
	isTitle := capitals >= 3 && capitals >= p.count(content)-1
	return missing && !isTitle
}

var germanWords = set(`der das dem ein eine einen ist sind wurde wird und mit fur bitte ihre zum zur vom wir ich`)

// statesNegation is true of words such as "fails" and "unavailable", which a rewording may turn into "does not" and "not available".
func statesNegation(words []word) bool {
	return slices.ContainsFunc(words, func(w word) bool {
		return w.key == "fail" || w.key == "stop" || w.key == "mis" || strings.HasPrefix(w.text, "un")
	})
}

func areOpposed(a, b []word) bool {
	inB := newPassage(b)
	for _, w := range a {
		if slices.ContainsFunc(opposites[w.key], func(key string) bool { return inB.keys[key] }) {
			return true
		}
		for _, prefix := range reversingPrefixes {
			if root, found := strings.CutPrefix(w.text, prefix); found && len(root) > 3 && inB.keys[keyOf(root)] {
				return true
			}
		}
	}
	return false
}

// overlap is the cosine of two sets of terms, from 0 to 1.
func overlap(a, b []word) float64 {
	termsA, termsB := termsOf(a), termsOf(b)
	if len(termsA) == 0 && len(termsB) == 0 { // "Hi" and "Thanks" differ, although neither has a term
		if slices.EqualFunc(a, b, func(x, y word) bool { return x.key == y.key }) {
			return 1
		}
		return 0
	}
	var shared, sizeA, sizeB int
	for term, weight := range termsA {
		sizeA += weight
		shared += min(weight, termsB[term])
	}
	for _, weight := range termsB {
		sizeB += weight
	}
	return float64(shared) / math.Sqrt(float64(max(sizeA*sizeB, 1)))
}

// termsOf weighs the words that have a meaning, and each pair of neighbouring characters in a script without spaces.
func termsOf(words []word) map[string]int {
	terms := make(map[string]int, len(words))
	for i, w := range words {
		switch {
		case w.class == number:
			terms[w.key] = 3
		case w.hasMeaning():
			terms[w.key] = 2
		}
		if i > 0 && w.unspaced && words[i-1].unspaced && w.hasMeaning() && words[i-1].hasMeaning() {
			terms[words[i-1].key+w.key] = 1
		}
	}
	return terms
}
