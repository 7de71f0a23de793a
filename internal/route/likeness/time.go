package likeness

import (
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
)

// moment is a date, a time of day, or both.
type moment struct {
	year, month, day int
	clock            time.Duration
	offset           time.Duration
	hasClock, zoned  bool
	ambiguous        bool // the day and the month may be the other way round
}

func (m moment) time() time.Time {
	return time.Date(m.year, time.Month(m.month), m.day, 0, 0, 0, 0, time.UTC).Add(m.clock - m.offset)
}

// readTime reads a date or a time in a string.
func (f *field) readTime(sentAt time.Time) bool {
	if f.kind == idName || f.kind == amountName || f.kind == phoneName {
		return false
	}
	m, ok := parseMoment(f.loose)
	if !ok {
		return false
	}
	f.role, f.shape = target, timeShape
	if m.year == 0 {
		f.set("at " + m.clock.String())
		return true
	}
	t := m.time()
	month, day := int(t.Month()), t.Day()
	f.loose = fmt.Sprintf("%d %d %d %d", t.Year(), min(month, day), max(month, day), t.Sub(t.Truncate(24*time.Hour)))
	if !m.ambiguous {
		f.detail = t.Format(time.RFC3339Nano)
		f.exact = f.detail
		if !m.zoned {
			f.exact = f.detail[:len(f.detail)-1]
		}
	}
	if m.hasClock {
		age := sentAt.Sub(t)
		if !m.zoned && f.kind == sendTimeName && m.clock%time.Minute != 0 && age.Abs() < 15*time.Hour { // the caller's local time
			age -= age.Round(30 * time.Minute)
		}
		f.markSendTime(age)
	}
	return true
}

// readEpoch reads seconds, or smaller units, since 1970. Such a number is only a time under the name of one.
func (f *field) readEpoch(sentAt time.Time) bool {
	whole, fraction, _ := strings.Cut(f.loose, ".")
	if len(whole) < 10 || len(whole) > 19 || len(whole)%3 != 1 || !isDigits(whole) || fraction != "" && !isDigits(fraction) {
		return false
	}
	if f.Kind == fingerprint.Text && len(fraction) == 6 { // chat services name a message by its time, in this form
		f.role = target
		return true
	}
	name := strings.ToLower(f.name)
	namesTime := name == "_" || name == "t" || strings.Contains(name, "time") || strings.HasSuffix(name, "_at") || strings.HasSuffix(f.name, "At")
	if f.kind != sendTimeName && (f.kind != unknownName || !namesTime) {
		return false
	}
	seconds, _ := strconv.ParseInt(whole[:10], 10, 64)
	f.role, f.shape = target, timeShape
	f.markSendTime(sentAt.Sub(time.Unix(seconds, 0)))
	return true
}

// markSendTime takes a time for noise if it is about now. Under a name that does not say so, it must be nearer, and not in the future.
func (f *field) markSendTime(age time.Duration) {
	switch {
	case f.kind == sendTimeName && age.Abs() <= 2*time.Minute, f.kind == unknownName && -5*time.Second <= age && age <= time.Minute:
		f.role = noise
	case f.kind == sendTimeName: // a late retry may repeat what was a send time, and must keep its Targets
		f.role = choice
	}
}

func mayBeOneTime(a, b *field) bool {
	return a.exact == b.exact || (a.detail == "") != (b.detail == "") || a.detail != "" && a.detail == b.detail
}

func parseMoment(text string) (m moment, ok bool) {
	if len(text) < 3 || isDigits(text) || !isDigit(text[0]) && !strings.Contains(text, " ") {
		return m, false
	}
	date, ok := m.cutClock(strings.ToLower(text))
	if !ok {
		return m, false
	}
	if strings.TrimSpace(date) == "" {
		return m, m.hasClock && !m.zoned
	}
	ok = m.parseDate(date)
	return m, ok
}

// cutClock reads a time such as 9am, 19:30 or 09:00:00.000+01:00 from the end of a text in lower case.
func (m *moment) cutClock(text string) (before string, ok bool) {
	text = strings.Replace(text, ".m.", "m", 1)
	start := strings.IndexByte(text, ':')
	if start < 0 && !strings.HasSuffix(text, "am") && !strings.HasSuffix(text, "pm") {
		return text, true
	} else if start < 0 {
		start = len(strings.TrimRight(text[:len(text)-2], " "))
	}
	before = strings.TrimRight(text[:start], "0123456789")
	clock := text[len(before):]
	end := len(clock) - len(strings.TrimLeft(clock, "0123456789:."))
	parts, rest := strings.Split(clock[:end], ":"), strings.TrimSpace(clock[end:])
	if len(parts) > 3 || len(parts[0]) > 2 || !isDigits(parts[0]) {
		return "", false
	}
	for i, part := range parts {
		length, err := time.ParseDuration(part + "hms"[i:i+1])
		if err != nil || i > 0 && len(part) < 2 {
			return "", false
		}
		m.clock += length
	}
	if strings.HasPrefix(rest, "am") || strings.HasPrefix(rest, "pm") {
		m.clock %= 12 * time.Hour
		if rest[0] == 'p' {
			m.clock += 12 * time.Hour
		}
		rest = strings.TrimSpace(rest[2:])
	}
	m.hasClock = true
	return before, m.parseZone(rest)
}

func (m *moment) parseZone(zone string) bool {
	m.zoned = zone != ""
	if zone == "" || zone == "z" || zone == "utc" || zone == "gmt" {
		return true
	}
	digits := strings.Replace(zone[1:], ":", "", 1)
	if zone[0] != '+' && zone[0] != '-' || !isDigits(digits) || len(digits) != 2 && len(digits) != 4 {
		return false
	}
	m.offset, _ = time.ParseDuration(zone[:1] + digits[:2] + "h0" + digits[2:] + "m")
	return true
}

// dateFillers may stand in a date without changing it.
var dateFillers = set(`t at st nd rd th er of de del le 年 月 日 년 월 일 mon tue wed thu fri sat sun`)

func (m *moment) parseDate(text string) bool {
	var numbers []int
	yearFirst := false
	for token := range runsOf(text) {
		number, err := strconv.Atoi(token)
		switch {
		case err == nil && len(token) == 4 && m.year == 0:
			m.year, yearFirst = number, len(numbers) == 0
		case err == nil && len(token) <= 2:
			numbers = append(numbers, number)
		case months[fold(token)] != 0 && m.month == 0:
			m.month = months[fold(token)]
		case !dateFillers[token] && weekdays[fold(token)] == 0:
			return false
		}
	}
	switch {
	case m.month != 0 && len(numbers) == 1:
		m.day = numbers[0]
	case m.month != 0 || len(numbers) != 2:
		return false
	case yearFirst || numbers[1] > 12:
		m.month, m.day = numbers[0], numbers[1]
	default:
		m.day, m.month = numbers[0], numbers[1]
		m.ambiguous = m.day <= 12 && m.day != m.month && !strings.Contains(text, ".")
	}
	return m.year >= 1900 && m.month >= 1 && m.month <= 12 && time.Date(m.year, time.Month(m.month), m.day, 0, 0, 0, 0, time.UTC).Day() == m.day
}

// runsOf yields the runs of digits and the runs of letters in a text.
func runsOf(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
			start := 0
			for i := 1; i <= len(word); i++ {
				if i < len(word) && isDigit(word[i]) == isDigit(word[start]) {
					continue
				}
				if !yield(word[start:i]) {
					return
				}
				start = i
			}
		}
	}
}
