package fingerprint

import (
	"errors"

	"github.com/go-json-experiment/json/jsontext"
)

var errMalformed = errors.New("the JSON is malformed")

// scanner reads the tokens of RFC 8259 in place. A library's decoder took a tenth of a replay's time.
type scanner struct {
	rest     []byte
	unquoted []byte
}

// peek skips white space, and gives the next byte, or zero at the end.
func (s *scanner) peek() byte {
	for ; len(s.rest) > 0; s.rest = s.rest[1:] {
		if c := s.rest[0]; c > ' ' || c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

// take moves past c if that comes next.
func (s *scanner) take(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.rest = s.rest[1:]
	return true
}

func (s *scanner) word(word string) bool {
	if len(s.rest) < len(word) || string(s.rest[:len(word)]) != word {
		return false
	}
	s.rest = s.rest[len(word):]
	return true
}

// text reads a string, which is valid until the next call. It refuses broken Unicode, since parsers disagree on it.
func (s *scanner) text() (content []byte, ok bool) {
	if s.peek() != '"' {
		return nil, false
	}
	plain, rest := true, s.rest
	for i := 1; i < len(rest); i++ {
		switch c := rest[i]; {
		case c == '"' && plain:
			s.rest = rest[i+1:]
			return rest[1:i], true
		case c == '"':
			unquoted, err := jsontext.AppendUnquote(s.unquoted[:0], rest[:i+1])
			s.rest, s.unquoted = rest[i+1:], unquoted
			return unquoted, err == nil
		case c == '\\':
			plain = false
			i++
		case c < ' ' || c >= 0x80:
			plain = false
		}
	}
	return nil, false
}

// number reads a number, and gives it as it was written.
func (s *scanner) number() (written []byte, ok bool) {
	rest, n := s.rest, 0
	skip := func(one, other byte) bool {
		found := n < len(rest) && (rest[n] == one || rest[n] == other)
		if found {
			n++
		}
		return found
	}
	digits := func() bool {
		from := n
		for n < len(rest) && '0' <= rest[n] && rest[n] <= '9' {
			n++
		}
		return n > from
	}
	skip('-', '-')
	ok = (skip('0', '0') || digits()) && (!skip('.', '.') || digits())
	if ok && skip('e', 'E') {
		skip('+', '-')
		ok = digits()
	}
	s.rest = rest[n:]
	return rest[:n], ok
}
