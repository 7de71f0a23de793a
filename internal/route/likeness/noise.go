package likeness

import (
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
)

// markNoise finds the values that a client makes anew for each send. Send times are found with the other times.
func (f *field) markNoise() {
	isText := f.Kind == fingerprint.Text
	switch {
	case f.role == empty || f.Kind == fingerprint.Digest:
	case f.MailHeader && (f.name == "message-id" || f.name == "date" || f.name == "dkim-signature"), f.Undeclared && isSOAPNoise(f):
		f.role = noise
	case f.kind == keyName:
		f.role = noise
	case f.kind == nonceName && (!isDigits(f.exact) || len(f.exact) > 5): // a small nonce is a sequence number
		f.role = noise
	case f.kind == signatureName && isText && isToken(f.Value), f.kind == requestIDName && isText && IsRandomKey(f.Value):
		f.role = noise
	case f.kind == traceName && strings.EqualFold(f.name, "baggage") && !strings.Contains(f.Value, "="): // a traveller's
	case f.kind == traceName && (isToken(f.exact) || strings.Contains(f.exact, "=")):
		f.role = noise
	case f.kind == traceName || f.kind == attemptName:
		f.role = incidental
	}
}

// isSOAPNoise is true of WS-Addressing's message id, and of WS-Security's header apart from the user's name.
func isSOAPNoise(f *field) bool {
	inner, isSOAP := strings.CutPrefix(f.Path, "body.Envelope[0].")
	if header, inHeader := strings.CutPrefix(inner, "Header[0]."); isSOAP && inHeader {
		return f.name == "MessageID" || f.name == "@Id" || strings.HasPrefix(header, "Security[") && f.name != "Username"
	}
	return isSOAP && inner == "Body[0].@Id"
}

// keepSubjectIDs takes back the ids that looked like noise but are what the call is about. That is so if the call has
// nothing else to act on, or if it decides a request. It also finds the id of a JSON-RPC call, which is never a subject.
func keepSubjectIDs(fields []field) {
	if slices.ContainsFunc(fields, func(f field) bool { return f.Path == "body.jsonrpc" }) {
		for i := range fields {
			if fields[i].Path == "body.id" {
				fields[i].role = noise
			}
		}
	}
	for i := range fields {
		if fields[i].mayBeSubject() {
			keepIDsIfNeeded(fields)
			return
		}
	}
}

func (f *field) mayBeSubject() bool {
	return (f.kind == requestIDName || f.kind == traceName) && (f.role == noise || f.role == incidental)
}

func keepIDsIfNeeded(fields []field) {
	hasContent, decides := false, namesDecision(fields[1].Value)
	for i := range fields[2:] {
		f := &fields[2+i]
		hasContent = hasContent || f.role <= prose && f.kind != stateName && f.kind != annotationName
		decides = decides || namesDecision(f.name) || f.role == choice && namesDecision(f.loose)
	}
	actsOnPath := strings.ContainsAny(strings.TrimLeft(fields[1].Value, "/v0123456789"), "0123456789") // the path has an id
	for i := range fields {
		f := &fields[i]
		if f.mayBeSubject() && !actsOnPath && (!hasContent || decides && f.kind == requestIDName) && !isTraceContext(f.name) {
			f.role = target
		}
	}
}

// isTraceContext is true of the names that tracing libraries give their headers. No call is about such a value.
func isTraceContext(name string) bool {
	return !strings.HasSuffix(strings.ToLower(name), "id") || strings.Contains(name, "-")
}

func namesDecision(text string) bool {
	text = strings.ToLower(text)
	return slices.ContainsFunc([]string{"approv", "reject", "deny", "denied", "declin", "decision", "verdict"}, func(stem string) bool {
		return strings.Contains(text, stem)
	})
}
