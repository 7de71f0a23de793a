// Package mcp translates between the Model Context Protocol and the engine, which knows nothing of it.
// A tool call becomes the request `TOOL /name` with its arguments as the body, and its result becomes an
// answer with a status. Sending such a request turns it back. It decides nothing.
package mcp

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// The sidecar's names in `_meta`.
const (
	metaPrefix  = "idempotency-sidecar/"
	metaKey     = metaPrefix + "key"
	metaOutcome = metaPrefix + "outcome"
	metaEffect  = metaPrefix + "effect"
	metaCode    = metaPrefix + "code"

	metaVersion = "io.modelcontextprotocol/protocolVersion"
)

// JSON-RPC's error codes.
const (
	parseError     = -32700
	invalidRequest = -32600
	noSuchMethod   = -32601
	invalidParams  = -32602
)

// Message is one JSON-RPC request, notification or response.
type Message struct {
	Raw    []byte
	Method string
	// Tool is the name in a tools/call, and else empty.
	Tool string

	root, params, meta object
}

// ParseError says why a message is not valid, unambiguous JSON-RPC.
type ParseError struct {
	code   int
	id     jsontext.Value
	detail string
}

func (f *ParseError) Error() string { return f.detail }

// Answer is the JSON-RPC error.
func (f *ParseError) Answer() []byte { return errorAnswer(f.id, f.code, f.detail) }

// ParseErrorOf is a refusal of a request whose id is not known.
func ParseErrorOf(p *problem.Problem) *ParseError {
	return &ParseError{code: invalidRequest, detail: p.Error()}
}

func errorAnswer(id jsontext.Value, code int, detail string) []byte {
	if id == nil {
		id = jsontext.Value("null")
	}
	return fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":%s}}`, id, code, quote(detail))
}

// Parse reads one message, or a batch of them.
func Parse(content []byte) (messages []*Message, batch bool, parseErr *ParseError) {
	content = bytes.TrimSpace(bom.Trim(content))
	if !jsontext.Value(content).IsValid(readOptions(content)) {
		return nil, false, &ParseError{code: parseError, detail: "The message is not JSON, or has a duplicate key. Nothing was sent."}
	}
	values, batch := items(content, '[')
	if len(values) == 0 {
		values, batch = []jsontext.Value{content}, false
	}
	for _, value := range values {
		m, parseErr := parseMessage(value)
		if parseErr != nil {
			if batch {
				parseErr.id = nil
			}
			return nil, batch, parseErr
		}
		messages = append(messages, m)
	}
	return messages, batch, nil
}

func parseMessage(raw []byte) (*Message, *ParseError) {
	whole, _ := parseObject(raw)
	m := &Message{Raw: raw, Method: textOf(whole.get("method")), root: whole, params: whole.child("params")}
	m.meta = m.params.child("_meta")
	parseErr := func(code int, detail string) (*Message, *ParseError) {
		return nil, &ParseError{code, m.id(), detail + " Nothing was sent."}
	}
	switch arguments := m.params.get("arguments"); {
	case textOf(whole.get("jsonrpc")) != "2.0", m.Method == "" && !m.IsResponse(), whole.hasCaseVariant("id", "method", "params"):
		return parseErr(invalidRequest, `A JSON-RPC message is an object with "jsonrpc": "2.0", and a method, a result or an error, all in lower case.`)
	case m.Method != "tools/call":
		return m, nil
	case m.id() == nil:
		return parseErr(invalidRequest, "A tools/call needs an id, which is a string or a number.")
	case textOf(m.params.get("name")) == "", m.params.hasCaseVariant("name", "arguments"), arguments != nil && arguments.Kind() != '{' && arguments.Kind() != 'n':
		return parseErr(invalidParams, "The params of a tools/call must have the tool's name, and its arguments as an object.")
	}
	m.Tool = textOf(m.params.get("name"))
	return m, nil
}

// id is nil unless it is a string or a number.
func (m *Message) id() jsontext.Value {
	if id := m.root.get("id"); id.Kind() == '"' || id.Kind() == '0' {
		return id
	}
	return nil
}

// ID is the same for a request and its response, however a server spells it. It is "" if there is none.
func (m *Message) ID() string {
	if id := m.id(); id.Kind() == '"' {
		return `"` + textOf(id)
	} else if n, err := strconv.ParseFloat(string(id), 64); err == nil && n > -1<<53 && n < 1<<53 {
		return strconv.FormatFloat(n, 'f', -1, 64)
	}
	return string(m.id())
}

// IsResponse is true of a result or an error.
func (m *Message) IsResponse() bool {
	return m.root.get("method") == nil && (m.root.get("result") != nil || m.root.get("error") != nil)
}

// Succeeded is true of a result.
func (m *Message) Succeeded() bool {
	return m.root.get("result").Kind() == '{' && m.root.get("error").Kind() != '{'
}

// Version is the revision that a request names, as those do from 2026-07-28 on, or else "".
func (m *Message) Version() string { return textOf(m.meta.get(metaVersion)) }

// Cancels is the id of the request that a cancellation names, and else "".
func (m *Message) Cancels() string {
	if m.Method != "notifications/cancelled" {
		return ""
	}
	return (&Message{root: object{{"id", m.params.get("requestId")}}}).ID()
}

// Traceparent is the trace context in `_meta`, if any.
func (m *Message) Traceparent() string { return textOf(m.meta.get("traceparent")) }

// Arguments are a tool call's, as an object.
func (m *Message) Arguments() []byte {
	if arguments := m.params.get("arguments"); arguments.Kind() == '{' {
		return arguments
	}
	return []byte("{}")
}

// outgoing is the tool call with these arguments, and with nothing that was meant for the sidecar.
func (m *Message) outgoing(arguments []byte) []byte {
	params, meta := m.params, slices.DeleteFunc(slices.Clone(m.meta), func(f member) bool { return strings.HasPrefix(f.name, metaPrefix) })
	sameArguments, sameMeta := bytes.Equal(arguments, m.Arguments()), len(meta) == len(m.meta)
	if sameArguments && sameMeta {
		return m.Raw
	}
	if !sameArguments {
		params = params.with("arguments", arguments)
	}
	if !sameMeta {
		params = params.with("_meta", meta.bytes())
	}
	return m.root.with("params", params.bytes()).bytes()
}

// RefuseBatch answers each request of a batch with an error.
func RefuseBatch(messages []*Message, p *problem.Problem) []byte {
	var answers [][]byte
	for _, m := range messages {
		if m.Method != "" && m.id() != nil {
			answers = append(answers, errorAnswer(m.id(), invalidRequest, p.Error()))
		}
	}
	return slices.Concat([]byte("["), bytes.Join(answers, []byte(",")), []byte("]"))
}
