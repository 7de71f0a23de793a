package config

import (
	"encoding/json"
	"fmt"
	"math"
	"net"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// Pos is where a value came from: a line of a file, or a variable or flag, which has no line.
type Pos struct {
	Source string
	Line   int
}

// Errorf makes an error that begins with the position.
func (p Pos) Errorf(format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	switch {
	case p.Line > 0:
		return fmt.Errorf("%s:%d: %w", p.Source, p.Line, err)
	case p.Source != "":
		return fmt.Errorf("%s: %w", p.Source, err)
	}
	return err
}

// Text is a word, an expression or a template, as written.
type Text struct {
	Value string
	Pos   Pos
}

// IsZero reports whether the setting was left out.
func (t Text) IsZero() bool { return t.Value == "" }

// MarshalText leaves out the position, which is no part of a route.
func (t Text) MarshalText() ([]byte, error) { return []byte(t.Value), nil }

func (t *Text) UnmarshalText(b []byte) error {
	t.Value = string(b)
	return nil
}

func (t *Text) decodeScalar(n *Node) error {
	*t = Text{n.Text, n.Pos}
	return nil
}

// Named is a map whose names the user chooses. It keeps their order and case.
type Named[T any] []struct {
	Name  Text `json:"name"`
	Value T    `json:"value"`
}

func (Named[T]) named() {}

// Key is a route's `key`: a mode, or the expressions of a business key.
type Key struct {
	Mode  Text   `json:"mode,omitzero"`
	Parts []Text `json:"parts,omitzero"`
}

// Duration is a length of time written with its unit, in which d is 24 hours.
type Duration time.Duration

func (d Duration) Std() time.Duration { return time.Duration(d) }

var (
	daysPattern = regexp.MustCompile(`^(\d+(?:\.\d+)?)d(.*)$`)
	// Spaces may stand around a unit, but not inside a number.
	unitPattern = regexp.MustCompile(` *(\pL+) *`)
)

// ParseDuration reads a duration as the config does.
func ParseDuration(text string) (d Duration, err error) {
	err = d.decodeScalar(&Node{Text: text})
	return d, err
}

func (d *Duration) decodeScalar(n *Node) error {
	const longest = 100 * 365 * day
	text, days := unitPattern.ReplaceAllString(strings.TrimSpace(n.Text), "$1"), 0.0
	if m := daysPattern.FindStringSubmatch(text); m != nil {
		days, _ = strconv.ParseFloat(m[1], 64)
		text = "0s" + m[2]
	}
	rest, err := time.ParseDuration(text)
	switch {
	case err != nil || rest < 0:
		return fmt.Errorf("%q is not a duration; write a number and its unit, such as 500ms, 30s, 10m, 24h or 7d", n.Text)
	case days*float64(day)+float64(rest) > float64(longest):
		return fmt.Errorf("%q is more than 100 years", n.Text)
	}
	*d = Duration(time.Duration(days*float64(day)) + rest)
	return nil
}

// Size is a number of bytes.
type Size int64

var sizePattern = regexp.MustCompile(`^(?i)(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?$`)

func (s *Size) decodeScalar(n *Node) error {
	m := sizePattern.FindStringSubmatch(n.Text)
	if m == nil {
		return fmt.Errorf("%q is not a size; write it as 64KiB, 32MiB or 1GiB", n.Text)
	}
	size, _ := strconv.ParseFloat(m[1], 64)
	if m[2] != "" {
		base := 1000.0
		if m[3] != "" {
			base = 1024
		}
		size *= math.Pow(base, float64(strings.Index("kmgt", strings.ToLower(m[2]))+1))
	}
	if size > 1<<62 {
		return fmt.Errorf("%q is too large", n.Text)
	}
	*s = Size(size)
	return nil
}

func (s Size) String() string {
	for i, unit := range []string{"GiB", "MiB", "KiB"} {
		if step := Size(1) << (30 - 10*i); s > 0 && s%step == 0 {
			return fmt.Sprint(int64(s/step), unit)
		}
	}
	return fmt.Sprint(int64(s), "B")
}

// Path names a file or folder. A path in the config file is relative to that file's folder. A path from a variable or a
// flag is relative to the working directory.
type Path string

func (p *Path) decodeScalar(n *Node) error {
	*p = Path(n.Text)
	if n.Pos.Line > 0 && !filepath.IsAbs(n.Text) {
		*p = Path(filepath.Join(filepath.Dir(n.Pos.Source), n.Text))
	}
	return nil
}

// Address is a host and port.
type Address string

func (a *Address) decodeScalar(n *Node) error {
	_, port, err := net.SplitHostPort(n.Text)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return fmt.Errorf("%q is not a host and port, such as 127.0.0.1:8787", n.Text)
	}
	*a = Address(n.Text)
	return nil
}

// IsLoopback reports whether only this machine can reach the address.
func (a Address) IsLoopback() bool {
	host, _, _ := net.SplitHostPort(string(a))
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// Read is `before` or an undo's `read`: a request's line, or a map that calls an operation.
type Read struct {
	Line Text
	Call Operation
}

// IsZero reports whether the setting was left out.
func (r Read) IsZero() bool { return r.Line.IsZero() && !r.Call.HasOperation() }

// AsRequest converts the read to a request template.
func (r Read) AsRequest() Request { return Request{Request: r.Line, Operation: r.Call} }

// MarshalJSON writes a string or an object, as in the config file.
func (r Read) MarshalJSON() ([]byte, error) {
	if !r.Call.HasOperation() {
		return json.Marshal(r.Line)
	}
	return json.Marshal(r.Call)
}

func (r *Read) UnmarshalJSON(content []byte) error {
	if content[0] == '{' {
		return json.Unmarshal(content, &r.Call)
	}
	return json.Unmarshal(content, &r.Line)
}

func (d *decoder) read(r *Read, n *Node, name string) {
	if n.Kind != Map {
		d.scalar(&r.Line, n, name)
		return
	}
	d.settings(reflect.ValueOf(&r.Call).Elem(), n, name)
	if !r.Call.HasOperation() {
		d.fail(n.Pos, "%s must be a method and a path, such as GET /orders/1, or a map with an operation, such as tool and arguments", name)
	}
}
