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
	var id *field
	isJSONRPC, hasCandidate := false, false
	for i := range fields {
		f := &fields[i]
		if f.Path == "body.id" {
			id = f
		}
		isJSONRPC, hasCandidate = isJSONRPC || f.Path == "body.jsonrpc", hasCandidate || f.mayBeSubject()
	}
	if isJSONRPC && id != nil {
		id.role = noise
	}
	if hasCandidate {
		keepIDsIfNeeded(fields)
	}
}

func (f *field) mayBeSubject() bool {
	return (f.kind == requestIDName || f.kind == traceName) && (f.role == noise || f.role == incidental)
}

func keepIDsIfNeeded(fields []field) {
	urlPath := strings.ToLower(fields[1].Value)
	hasContent, decides := false, namesDecision(urlPath) || strings.Contains(urlPath, "requests/") || strings.Contains(urlPath, "request/")
	for i := range fields[2:] {
		f := &fields[2+i]
		hasContent = hasContent || f.role <= prose && f.kind != stateName && f.kind != annotationName
		decides = decides || namesDecision(f.name) || f.role == choice && namesDecision(f.loose)
	}
	actsOnPath := hasID(urlPath)
	for i := range fields {
		f := &fields[i]
		if f.mayBeSubject() && !actsOnPath && (!hasContent || decides && f.kind == requestIDName) && !isTraceContext(f.name) {
			f.role = target
		}
	}
}

// hasID is true of a path with a segment that has a digit, and is not the version of an API.
func hasID(urlPath string) bool {
	for i, segment := range strings.Split(urlPath, "/") {
		isVersion := len(segment) > 1 && segment[0] == 'v' && isDigit(segment[1]) || i <= 3 && strings.ContainsAny(segment, ".-") && strings.Trim(segment, "0123456789.-") == ""
		if traitsOf(segment)&digit != 0 && !isVersion {
			return true
		}
	}
	return false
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
