package config

import (
	"encoding/json"
	"reflect"
)

// Read is `before` or an undo's `read`: a request's line, or a map that calls a tool.
type Read struct {
	Line Text
	Call ToolCall
}

// ToolCall is a tool's name and arguments.
type ToolCall struct {
	Tool      Text  `json:"tool"`
	Arguments *Node `json:"arguments,omitzero"`
}

// IsZero reports whether the setting was left out.
func (r Read) IsZero() bool { return r.Line.IsZero() && r.Call.Tool.IsZero() }

// AsRequest is the read as any other request of the sidecar's.
func (r Read) AsRequest() Request {
	return Request{Request: r.Line, Tool: r.Call.Tool, Arguments: r.Call.Arguments}
}

// MarshalJSON writes it as the file has it.
func (r Read) MarshalJSON() ([]byte, error) {
	if r.Call.Tool.IsZero() {
		return json.Marshal(r.Line)
	}
	return json.Marshal(r.Call)
}

// UnmarshalJSON is the reverse.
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
	if r.Call.Tool.IsZero() {
		d.fail(n.Pos, "%s is a request's line, such as GET /orders/1, or else a map with tool and arguments", name)
	}
}
