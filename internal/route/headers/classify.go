// Package headers classifies a request's headers by what they mean for a retry. Replays, approvals, the sidecar's own
// requests and everything that is shown to people all use this one classification.
package headers

import (
	"cmp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Rules are the settings that override what a header's name suggests. Names are in any case.
type Rules struct {
	// Keys carry the idempotency key, and belong to no kind.
	Keys []string
	// Credentials are listed by the upstream, and are compared even if they are also in Ignored.
	Credentials []string
	// Fingerprinted are in `fingerprint.headers`, and Ignored in `fingerprint.ignore`.
	Fingerprinted, Ignored []string
}

// Classified is a request's headers by kind. Noise, which may change on any retry, is left out. Except in Carried, each
// name is in lower case and appears once, and the fields are in the order of their names.
type Classified struct {
	// Secrets are the credentials as they were sent, including those that are not compared.
	Secrets wire.Header
	// Credentials are the parts of the secrets that identify the caller, and stay the same on a retry.
	Credentials wire.Header
	// Targets select what the call acts on. Those in Rules.Fingerprinted are left to the fingerprint.
	Targets wire.Header
	// Context is every other header that may matter to the upstream.
	Context wire.Header
	// Carried are the targets and the context that also apply to a lookup or an undo, as they were sent.
	Carried wire.Header
}

// Classify classifies a request's headers.
func (r *Rules) Classify(header wire.Header) Classified {
	var s Classified
	for _, f := range header {
		name := strings.ToLower(f.Name)
		certainCredential := isStandardCredential(name) || wire.NameIn(name, r.Credentials)
		if wire.IsNeverForwarded(name) || wire.NameIn(name, r.Keys) && !certainCredential {
			continue
		}
		class, fingerprinted := classOf(name), wire.NameIn(name, r.Fingerprinted)
		switch {
		case class.kind == credential || certainCredential:
			s.Secrets = append(s.Secrets, wire.Field{Name: name, Value: f.Value})
			continue
		case fingerprinted:
		case class.kind == noise || wire.NameIn(name, r.Ignored):
			continue
		case class.kind == target:
			s.Targets = append(s.Targets, wire.Field{Name: name, Value: f.Value})
		default:
			if value, matters := contextValue(name, f.Value); matters {
				s.Context = append(s.Context, wire.Field{Name: name, Value: value})
			}
		}
		if !class.singleRequest {
			s.Carried = append(s.Carried, f)
		}
	}
	s.Secrets, s.Targets, s.Context = merged(s.Secrets), merged(s.Targets), merged(s.Context)
	s.Credentials = r.identifying(s.Secrets)
	return s
}

// contextValue leaves out what clients send by default, and the part of a content type that the fingerprint covers.
func contextValue(name, value string) (compared string, matters bool) {
	switch name {
	case "accept":
		return strings.ReplaceAll(value, " ", ""), value != "*/*"
	case "accept-language":
		return strings.ReplaceAll(value, " ", ""), value != "*"
	case "content-type":
		media := wire.MediaType(value)
		isJSON := strings.Contains(media, "json") && !strings.Contains(media, "patch") // patch formats give one body different meanings
		return media, !isJSON && media != "application/x-www-form-urlencoded" && media != "multipart/form-data"
	}
	return value, true
}

// merged sorts fields by name, and joins the values of a repeated one as HTTP does.
func merged(fields wire.Header) wire.Header {
	slices.SortStableFunc(fields, func(a, b wire.Field) int { return cmp.Compare(a.Name, b.Name) })
	out := fields[:0]
	for _, f := range fields {
		switch last := len(out) - 1; {
		case last < 0 || out[last].Name != f.Name:
			out = append(out, f)
		case f.Name == cookie:
			out[last].Value += "; " + f.Value
		default:
			out[last].Value += ", " + f.Value
		}
	}
	return out
}

// identifying reduces the secrets to what must be equal for two calls to come from the same caller.
func (r *Rules) identifying(secrets wire.Header) (compared wire.Header) {
	for _, f := range secrets {
		switch {
		case f.Name == cookie:
		case f.Name == awsSessionToken: // it goes with the access key id in Authorization
		case wire.NameIn(f.Name, r.Ignored) && !wire.NameIn(f.Name, r.Credentials) && !isStandardCredential(f.Name):
		default:
			if stable, identifies := stableHeader(f); identifies {
				compared = append(compared, wire.Field{Name: f.Name, Value: stable})
			}
		}
	}
	// If cookies are the only credential they are compared even when ignored, or all users would look the same.
	_, authorized := secrets.Lookup(authorization)
	if (authorized || len(compared) > 0 && wire.NameIn(cookie, r.Ignored)) && !wire.NameIn(cookie, r.Credentials) {
		return compared
	}
	if session := sessionCookies(secrets.Get(cookie)); session != "" {
		compared = append(compared, wire.Field{Name: cookie, Value: session})
	}
	return compared
}

// IsSecret reports whether a header's value must be hidden from people: a credential, or a proof
// such as a signature or a CSRF token.
func IsSecret(name string) bool {
	class := classOf(strings.ToLower(name))
	return class.kind == credential || class.secret
}

// NamesAccount reports whether words such as "organization", "id" name an account. It is for the parameters of a query.
func NamesAccount(words []string) bool { return len(words) > 0 && isAccount(words) }
