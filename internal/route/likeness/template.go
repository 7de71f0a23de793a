package likeness

import "slices"

// A program fills the slots of a template and leaves the rest alone. A model that rewords also changes function
// words and moves words about. This file tells the two apart.

// edit is a stretch in which two texts differ.
type edit struct{ a, b []word }

// maxEditedWords bounds the quadratic search for edits.
const maxEditedWords = 160

// editsBetween also counts the words that the edits leave alone. It reports false if the texts differ over too long a stretch.
func editsBetween(a, b []word) (edits []edit, kept int, ok bool) {
	for len(a) > 0 && len(b) > 0 && a[0].text == b[0].text {
		a, b, kept = a[1:], b[1:], kept+1
	}
	for len(a) > 0 && len(b) > 0 && a[len(a)-1].text == b[len(b)-1].text {
		a, b, kept = a[:len(a)-1], b[:len(b)-1], kept+1
	}
	if max(len(a), len(b)) > maxEditedWords {
		return nil, 0, false
	}
	// common[i*width+j] is the length of the longest common subsequence of a[i:] and b[j:].
	width := len(b) + 1
	common := make([]uint8, (len(a)+1)*width)
	for i := range slices.Backward(a) {
		for j := range slices.Backward(b) {
			if a[i].text == b[j].text {
				common[i*width+j] = common[(i+1)*width+j+1] + 1
			} else {
				common[i*width+j] = max(common[(i+1)*width+j], common[i*width+j+1])
			}
		}
	}
	i, j, startA, startB := 0, 0, 0, 0
	for i < len(a) && j < len(b) {
		switch {
		case a[i].text == b[j].text:
			if i > startA || j > startB {
				edits = append(edits, edit{a[startA:i], b[startB:j]})
			}
			i, j, kept = i+1, j+1, kept+1
			startA, startB = i, j
		case common[(i+1)*width+j] >= common[i*width+j+1]:
			i++
		default:
			j++
		}
	}
	if startA < len(a) || startB < len(b) {
		edits = append(edits, edit{a[startA:], b[startB:]})
	}
	return edits, kept, true
}

// fillsOneTemplate reports whether the texts are the same but for a few slots that hold other things.
func (t textPair) fillsOneTemplate() bool {
	if exchangesTwoWords(t.a.words, t.b.words) {
		return true
	}
	edits, kept, ok := editsBetween(t.a.words, t.b.words)
	if !ok {
		return false
	}
	slots, changed := 0, 0
	for _, e := range edits {
		switch {
		case e.reversesFiller() && len(edits) == 1:
			return true
		case e.isFactAdded() && len(edits) == 1 && t.weight == message:
			return true
		case t.isSlot(e):
			slots, changed = slots+1, changed+max(len(e.a), len(e.b))
		case !e.isAgreement():
			return false
		}
	}
	if t.weight == remark { // a remark is expected to change, so more of it must have stayed
		return slots == 1 && kept >= 2 && changed <= min(2, kept-1)
	}
	return slots > 0 && changed <= 2*kept && len(t.a.without(t.b))+len(t.b.without(t.a)) > 0
}

// isSlot is true if each side has a thing that the other lacks, and neither side reads as a clause.
func (t textPair) isSlot(e edit) bool {
	if len(e.a) == 1 && len(e.b) == 1 { // the word may also stand elsewhere in the template
		return e.a[0].hasMeaning() && e.b[0].hasMeaning() && e.a[0].key != e.b[0].key
	}
	return fillsSlot(e.a, e.b, t.b) && fillsSlot(e.b, e.a, t.a)
}

// fillsSlot is false of words that only moved to another part of the other text.
func fillsSlot(words, replacement []word, otherText passage) bool {
	const longest = 6
	added, functionWords := 0, 0
	for _, w := range words {
		switch {
		case !w.hasMeaning():
			functionWords++
		case !otherText.keys[w.key]:
			added++
		case !slices.ContainsFunc(replacement, func(r word) bool { return r.key == w.key }):
			return false
		}
	}
	endsInFunctionWord := len(words) > 0 && !words[len(words)-1].hasMeaning() && !words[len(words)-1].unspaced
	return added > 0 && !endsInFunctionWord && len(words) <= longest && functionWords <= 1
}

// isAgreement is true of an edit that a slot's word brings with it, as "a" and "an", or "is" and "are".
func (e edit) isAgreement() bool {
	return len(e.a) == 1 && len(e.b) == 1 && (e.a[0].key == e.b[0].key || agreements[e.a[0].text+"/"+e.b[0].text] || agreements[e.b[0].text+"/"+e.a[0].text])
}

var agreements = set(`a/an is/are was/were has/have his/her`)

func (e edit) reversesFiller() bool {
	return len(e.a) == 1 && len(e.b) == 1 && (oppositeFillers[e.a[0].text+"/"+e.b[0].text] || oppositeFillers[e.b[0].text+"/"+e.a[0].text])
}

// isFactAdded is true if one text is the other with a number put in, as "Part 2" or a minus sign.
func (e edit) isFactAdded() bool {
	added := slices.Concat(e.a, e.b)
	return (len(e.a) == 0 || len(e.b) == 0) && len(added) == 1 && added[0].class == number
}

// exchangesTwoWords is true of "from savings to checking" and "from checking to savings", but not of "Ann and Bo" and "Bo and Ann".
func exchangesTwoWords(a, b []word) bool {
	if len(a) != len(b) {
		return false
	}
	var at []int
	for i := range a {
		if a[i].key != b[i].key {
			at = append(at, i)
		}
	}
	if len(at) != 2 || a[at[0]].key != b[at[1]].key || a[at[1]].key != b[at[0]].key || !a[at[0]].hasMeaning() || !a[at[1]].hasMeaning() {
		return false
	}
	between := a[at[0]+1 : at[1]]
	return len(between) > 1 || len(between) == 1 && !conjunctions[between[0].text]
}

var conjunctions = set(`and or und oder et ou y e en 和 と`)
