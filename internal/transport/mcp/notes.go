package mcp

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// This file has what a model reads about an earlier call. A client shows the model a result's content, and not its `_meta`.

// ReplayNote tells a model that a result is an earlier call's. changedPlaces are the fields in which the calls differ.
func ReplayNote(effect string, changedPlaces []string) string {
	note := "The idempotency sidecar, which guards this tool, did not carry this call out again. It was already made, and the result above is that of the earlier call."
	if len(changedPlaces) > 0 {
		note += " This call differs from the earlier one in " + strings.Join(changedPlaces, ", ") + ". Its values there were not used."
	}
	return note + " (Effect " + effect + ".)"
}

// withNote adds a last text item. A result with no content, such as a task, is left as it is.
func withNote(result object, note string) object {
	content, isList := items(result.get("content"), '[')
	if note == "" || !isList {
		return result
	}
	var parts [][]byte
	for _, item := range content {
		parts = append(parts, item)
	}
	parts = append(parts, textItem(note))
	return result.with("content", slices.Concat([]byte("["), bytes.Join(parts, []byte(",")), []byte("]")))
}

func textItem(text string) []byte { return fmt.Appendf(nil, `{"type":"text","text":%s}`, quote(text)) }

// earlierCallText gives a possible duplicate's differences and earlier result, or "" for any other problem.
func earlierCallText(p *problem.Problem) string {
	var text strings.Builder
	if len(p.Differences) > 0 {
		text.WriteString("\nHow this call differs from the earlier one:")
	}
	for _, d := range p.Differences {
		text.WriteString("\n- " + d.String())
		if d.Why != "" {
			text.WriteString(" (" + d.Why + ")")
		}
	}
	if p.Result != nil && p.Result.Body != "" {
		text.WriteString("\nThe earlier call's result: " + readableResult(p.Result.Body))
	}
	return text.String()
}

// readableResult gives the text items of a tool's result. If it has none, or has been cut short, it gives the JSON.
func readableResult(stored string) string {
	result, _ := parseObject([]byte(stored))
	content, _ := items(result.get("content"), '[')
	var texts []string
	for _, raw := range content {
		item, _ := parseObject(raw)
		if text := textOf(item.get("text")); text != "" {
			texts = append(texts, text)
		}
	}
	if texts == nil {
		return stored
	}
	return strings.Join(texts, "\n")
}
