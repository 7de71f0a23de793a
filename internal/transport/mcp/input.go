package mcp

import (
	"sync"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file follows a tool's requests for input. Until 2026-07-28 the server sends a request of its own, which the
// client answers. Since then it gives a result that asks, and the client makes the call again with the answers.

// Continues reports whether the call is the follow-up to a stored result that asked for input.
func (m *Message) Continues(question *wire.Response) bool {
	asked, _ := parseObject(question.Body)
	if textOf(asked.get("resultType")) != "input_required" {
		return false
	}
	state, echoed := asked.get("requestState"), m.params.get("requestState")
	if state.Kind() != '"' {
		return m.params.get("inputResponses").Kind() == '{'
	}
	return echoed.Kind() == '"' && textOf(echoed) == textOf(state)
}

// bringsCancellation reports whether a follow-up call says that the user cancelled, and accepted nothing.
func (m *Message) bringsCancellation() (cancelled bool) {
	for _, response := range m.params.child("inputResponses") {
		answer, _ := parseObject(response.value)
		switch textOf(answer.get("action")) {
		case "accept":
			return false
		case "cancel":
			cancelled = true
		}
	}
	return cancelled
}

// AsksUser is true of a server's request for input from the user.
func (m *Message) AsksUser() bool { return m.Method == "elicitation/create" && m.id() != nil }

// IsCancelledInput is true of a client's response which says that the user dismissed such a request.
func (m *Message) IsCancelledInput() bool {
	return m.IsResponse() && textOf(m.root.child("result").get("action")) == "cancel"
}

// questions are the requests for input that HTTP servers have made on the streams of the calls under way.
type questions struct {
	mu   sync.Mutex
	open map[questionID]*questionWatch
}

type questionID struct{ upstream, session, request string }

// questionWatch is one call's part in questions.
type questionWatch struct {
	all               *questions
	upstream, session string
	asked             []questionID
	// cancelled is about the latest answer. It is guarded by all.mu.
	cancelled bool
}

func (q *questions) watch(upstream string, h wire.Header) *questionWatch {
	return &questionWatch{all: q, upstream: upstream, session: h.Get(headerSession)}
}

// noteServerMessage does nothing without a session, since an answer could then be another client's.
func (w *questionWatch) noteServerMessage(message []byte) {
	messages, _, _ := Parse(message)
	if w.session == "" || len(messages) != 1 || !messages[0].AsksUser() {
		return
	}
	id := questionID{w.upstream, w.session, messages[0].ID()}
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	if w.all.open == nil {
		w.all.open = map[questionID]*questionWatch{}
	}
	w.all.open[id], w.asked = w, append(w.asked, id)
}

func (w *questionWatch) end() (cancelled bool) {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	for _, id := range w.asked {
		delete(w.all.open, id)
	}
	return w.cancelled
}

// NoteClientMessage takes a message that is about to pass to an HTTP server. It may answer a request for input.
func (c *Client) NoteClientMessage(upstream string, h wire.Header, m *Message) {
	if !m.IsResponse() {
		return
	}
	c.questions.mu.Lock()
	defer c.questions.mu.Unlock()
	id := questionID{upstream, h.Get(headerSession), m.ID()}
	if w := c.questions.open[id]; w != nil {
		w.cancelled = m.IsCancelledInput()
		delete(c.questions.open, id)
	}
}
