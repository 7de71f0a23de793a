package likeness

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// class is what a word contributes to a text.
type class byte

const (
	filler   class = iota // a function word or a courtesy
	negation              // not, never, without
	content
	number   // digits, or an id that has some
	numeral  // a number word, which may also be a figure of speech
	calendar // a weekday, a month, or a word such as "tomorrow"
)

type word struct {
	text string // in lower case, without accents
	key  string // equal for the forms and the synonyms of a word
	class
	capitalised bool // although it does not begin a sentence
	unspaced    bool // one character of a script that has no spaces
}

func (w word) isFact() bool     { return w.class >= number }
func (w word) hasMeaning() bool { return w.class >= content }

// isUnspaced is true of the scripts that are written without spaces, whose characters are taken one by one.
func isUnspaced(r rune) bool {
	return r >= 0xe00 && (unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai) || r == 'ー')
}

// fold gives a word in lower case and without accents.
func fold(text string) string {
	text = strings.ToLower(text)
	if traitsOf(text)&nonASCII == 0 {
		return text
	}
	return norm.NFC.String(strings.Map(func(r rune) rune {
		if 0x300 <= r && r <= 0x36f {
			return -1
		}
		return r
	}, norm.NFD.String(strings.ReplaceAll(text, "ß", "ss"))))
}

// splitter cuts a text into words.
type splitter struct {
	words      []word
	inSentence bool
}

func wordsOf(text string) []word {
	var s splitter
	rest := strings.ReplaceAll(norm.NFKC.String(text), "’", "'")
	for rest != "" {
		rest = rest[s.next(rest):]
	}
	s.restoreEnglishWords()
	return s.words
}

// restoreEnglishWords gives "hat" and "van" their meaning back, unless other function words show that the text is not English.
func (s *splitter) restoreEnglishWords() {
	if slices.ContainsFunc(s.words, func(w word) bool { return otherFillers[w.text] && !englishFillers[w.text] && !alsoEnglish[w.text] }) {
		return
	}
	for i, w := range s.words {
		if alsoEnglish[w.text] {
			s.words[i].class, s.words[i].key = content, keyOf(w.text)
		}
	}
}

// next reads what the text begins with, and returns its length.
func (s *splitter) next(text string) int {
	r, size := utf8.DecodeRuneInString(text)
	switch {
	case isUnspaced(r):
		return s.unspaced(text, r)
	case r == '-' && len(text) > 1 && isDigit(text[1]) && s.inSentence:
		s.add(word{text: "-", key: "-", class: number})
	case unicode.IsLetter(r) || unicode.IsDigit(r):
		return s.spaced(text)
	case r == '<' && plainTagLength(text) > 0:
		return plainTagLength(text)
	case strings.ContainsRune(".!?:\n。", r):
		s.inSentence = false
	case unicode.Is(unicode.Sc, r):
		s.add(word{text: text[:size], key: cmp.Or(currencies[text[:size]], text[:size]), class: numeral})
	case unicode.In(r, unicode.So, unicode.Sm) && r != '|' && r != '~':
		s.add(word{text: text[:size], key: text[:size], class: content})
	}
	return size
}

func (s *splitter) add(w word) { s.words = append(s.words, w) }

// plainTagLength measures an HTML tag that has no attributes. The attributes of other tags are read as words.
func plainTagLength(text string) int {
	end := strings.IndexByte(text[:min(len(text), 12)], '>')
	if end < 2 || !htmlTags[strings.Trim(text[1:end], "/ ")] {
		return 0
	}
	return end + 1
}

var htmlTags = set(`p br b i a em strong ul ol li div span h1 h2 h3 html body table tr td`)

func (s *splitter) spaced(text string) int {
	length := wordLength(text)
	written := text[:length]
	if isDigit(written[0]) {
		if clockLength := s.clock(text, length); clockLength > 0 {
			return clockLength
		}
		if isISODate(text) {
			month, _ := strconv.Atoi(text[5:7])
			s.add(word{text: text[:4], key: text[:4], class: numeral})
			s.add(word{text: text[5:7], key: "month " + strconv.Itoa(month), class: calendar})
			s.add(numberWord(strings.TrimPrefix(text[8:10], "0")))
			return len(isoDate)
		}
	}
	if traitsOf(written)&digit != 0 {
		s.digits(written)
	} else {
		s.letters(written)
	}
	s.inSentence = true
	if strings.HasPrefix(text[length:], "-") { // a hyphen is not a minus
		length++
	}
	return length
}

const isoDate = "2006-01-02"

func isISODate(text string) bool {
	return len(text) >= len(isoDate) && text[4] == '-' && text[7] == '-' && isDigits(text[:4]+text[5:7]+text[8:10])
}

// wordLength keeps the marks inside 1,200.50, 9:30 and don't.
func wordLength(text string) int {
	for i, r := range text {
		if (unicode.IsLetter(r) || unicode.IsDigit(r) || unicode.IsMark(r)) && !isUnspaced(r) {
			continue
		}
		inNumber := strings.ContainsRune(".,:", r) && i+1 < len(text) && isDigit(text[i-1]) && isDigit(text[i+1])
		inContraction := r == '\'' && strings.HasPrefix(strings.ToLower(text[i-1:min(len(text), i+2)]), "n't")
		if !inNumber && !inContraction {
			return i
		}
	}
	return len(text)
}

// clock reads 3pm, 3 PM and 15:00 as one word. It returns 0 for anything else.
func (s *splitter) clock(text string, length int) int {
	rest := strings.ToLower(text[length:min(len(text), length+4)])
	if (strings.HasPrefix(rest, " am") || strings.HasPrefix(rest, " pm")) && (len(rest) == 3 || !isLetter(rest[3])) {
		length += 3
	}
	var m moment
	before, ok := m.cutClock(strings.ToLower(text[:length]))
	if !ok || !m.hasClock || before != "" {
		return 0
	}
	s.add(numberWord(m.clock.String()))
	s.inSentence = true
	return length
}

func numberWord(key string) word { return word{text: key, key: key, class: number} }

// digits reads a number or an id.
func (s *splitter) digits(written string) {
	end := strings.LastIndexAny(written, "0123456789") + 1
	figure, suffix := written[:end], strings.ToLower(written[end:])
	if len(figure) > 1 && figure[0] == 'v' && isDigit(figure[1]) {
		figure = figure[1:]
	}
	value, isNumber := parseGrouped(figure)
	afterCurrency := len(s.words) > 0 && currencies[s.words[len(s.words)-1].text] != ""
	if isNumber && (afterCurrency || strings.Contains(figure, ",") || strings.HasSuffix(figure, ".00")) {
		figure = value // otherwise 4.10 and 007 keep their zeros
	}
	switch {
	case suffix == "" || isNumber && dateFillers[suffix]:
		s.add(numberWord(figure))
	case isNumber && units[suffix]+currencies[suffix] != "":
		s.add(numberWord(figure))
		s.letters(suffix)
	default:
		s.add(numberWord(written))
	}
}

func (s *splitter) letters(written string) {
	first, size := utf8.DecodeRuneInString(written)
	w := word{text: fold(written), class: content, capitalised: unicode.IsUpper(first) && s.inSentence}
	w.key = w.text
	numberValue, isNumeral := numerals[w.text]
	switch {
	case w.capitalised && size == len(written) && written != "I": // building A
		w.class, w.capitalised = number, false
	case negations[w.text] || strings.HasSuffix(w.text, "n't"):
		w.class, w.key = negation, "not"
	case weekdays[w.text] != 0:
		w.class, w.key = calendar, "day "+strconv.Itoa(weekdays[w.text])
	case months[w.text] != 0 && (w.capitalised || !isFiller(w.text) && len(w.text) > 3):
		w.class, w.key = calendar, "month "+strconv.Itoa(months[w.text])
	case relativeDays[w.text] != "":
		w.class, w.key = numeral, relativeDays[w.text]
	case isFiller(w.text) && (len(written) != 2 || !isUpper(written[1])): // US and IT are names
		w.class = filler
	case isNumeral:
		w.class, w.key = numeral, strconv.Itoa(numberValue)
	case currencies[w.text] != "" && w.text != "try":
		w.class, w.key = numeral, currencies[w.text]
	case units[w.text] != "":
		w.key = units[w.text]
	default:
		w.key = keyOf(w.text)
	}
	s.add(w)
}

// unspaced reads one character of Chinese, Japanese or Thai. A run of katakana is one word.
func (s *splitter) unspaced(text string, r rune) int {
	for _, phrase := range unspacedNegations {
		if strings.HasPrefix(text, phrase) {
			s.add(word{text: phrase, key: "not", class: negation})
			return len(phrase)
		}
	}
	if length := leadingHiraganaNoun(text); length > 0 && !s.inSentence {
		s.add(word{text: text[:length], key: text[:length], class: content})
		s.inSentence = true
		return length
	}
	s.inSentence = true
	isKatakana := func(r rune) bool { return unicode.Is(unicode.Katakana, r) || r == 'ー' }
	length := utf8.RuneLen(r)
	if isKatakana(r) {
		length = len(text) - len(strings.TrimLeftFunc(text, isKatakana))
	}
	w := word{text: text[:length], key: text[:length], class: content, unspaced: !isKatakana(r)}
	if value, isNumeral := numerals[w.text]; isNumeral {
		w.class, w.key = numeral, strconv.Itoa(value)
	} else if unicode.Is(unicode.Hiragana, r) || isFiller(w.text) {
		w.class = filler
	}
	s.add(w)
	return length
}

// leadingHiraganaNoun measures hiragana up to a particle. Elsewhere than at the start of a sentence, hiragana is mostly grammar.
func leadingHiraganaNoun(text string) int {
	const shortest, longest = len("もも"), len("さくらんぼ")
	for i, r := range text {
		if i >= shortest && strings.ContainsRune("がをはの", r) {
			return i
		} else if i >= longest || !unicode.Is(unicode.Hiragana, r) {
			break
		}
	}
	return 0
}

// keyOf is the stem of a word, or that of the first of its synonyms.
func keyOf(text string) string {
	root := stem(text)
	if first, known := synonyms[root]; known {
		return first
	}
	return root
}

// stem is crude. It only has to give most forms of one word the same letters.
func stem(text string) string {
	const shortest, longest = 3, 8
	for _, endings := range [][]string{{"ies", "ied", "ing", "ed", "es", "s"}, {"ation", "ment", "ion", "ly", "al", "en"}, {"e", "y", "a", "o"}} {
		for _, ending := range endings {
			if root, found := strings.CutSuffix(text, ending); found && len(root) >= shortest {
				text = root
				break
			}
		}
	}
	if n := len(text); n > shortest && text[n-1] == text[n-2] {
		text = text[:n-1]
	}
	if first, _ := utf8.DecodeRuneInString(text); unicode.Is(unicode.Hangul, first) { // particles follow the first two syllables
		return text[:min(len(text), 6)]
	}
	letters := []rune(text)
	return string(letters[:min(len(letters), longest)])
}
