package scrub

import (
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file recognises secrets by their place in a URL.

var (
	// linkParameter also matches in HTML, in undecoded JSON and in a connection string.
	linkParameter = regexp.MustCompile(`(?:^|[?#;]|&(?:amp;)?|\\u0026)([\w.%-]+)=((?:[^&;\s"'<>\\#)]|\\/)+)`)
	linkPassword  = regexp.MustCompile(`://[^/?#:@]*:([^/?#@]+)@`)
	botToken      = regexp.MustCompile(`^(?:bot\d+:.+|\d{5,}:[\w-]{30,})$`)
	slackWebhook  = regexp.MustCompile(`^T[A-Z0-9]+/B[A-Z0-9]+$`)
)

// LinkParameters yields the names and the decoded values of the parameters of every link in a text.
func LinkParameters(text string) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for _, m := range linkParameter.FindAllStringSubmatch(text, -1) {
			if !yield(m[1], wire.Unescape(jsonEscapes.Replace(m[2]))) {
				return
			}
		}
	}
}

// hideInURL hides the secrets in a word that contains a URL, or part of a URL.
func (s *Scrubber) hideInURL(word string) string {
	if m := linkPassword.FindStringSubmatchIndex(word); m != nil {
		word = word[:m[2]] + s.hide(word[m[2]:m[3]]) + word[m[3]:]
	}
	var changes edits
	for _, m := range linkParameter.FindAllStringSubmatchIndex(word, -1) {
		if value := word[m[4]:m[5]]; IsSecretParameter(wire.Unescape(word[m[2]:m[3]]), value) {
			changes.add(m[4], m[5], s.hide(jsonEscapes.Replace(value)))
		}
	}
	word = changes.apply(word)
	pathEnd := strings.IndexAny(word+"?", "?#")
	return strings.Join(s.Path("", strings.Split(word[:pathEnd], "/")), "/") + word[pathEnd:]
}

// Path returns a path's segments with their secrets hidden. The prefix is the host and the path before them. It is read
// only to recognise a webhook, whose URL is its credential.
func (s *Scrubber) Path(prefix string, segments wire.Path) wire.Path {
	shown, inWebhook := slices.Clone(segments), namesWebhook(prefix)
	for i, segment := range segments {
		// A number is an id, and lower-case words are a name.
		long := len(segment) >= TokenLength && strings.Trim(segment, "0123456789") != "" && strings.Trim(segment, "abcdefghijklmnopqrstuvwxyz_-.") != ""
		switch {
		case strings.Contains(segment, ":") && botToken.MatchString(segment),
			long && (inWebhook || i > 0 && isSecretMarker(segments[i-1])),
			i > 1 && strings.HasPrefix(segments[i-2], "T") && slackWebhook.MatchString(segments[i-2]+"/"+segments[i-1]):
			shown[i] = s.hide(segment)
		default:
			shown[i] = s.hideShapes(s.hideKnown(segment))
		}
		inWebhook = inWebhook || namesWebhook(segment)
	}
	return shown
}

func namesWebhook(text string) bool { return strings.Contains(strings.ToLower(text), "hook") }

// isSecretMarker is true of a segment that announces a secret, as in /trigger/door/with/key/SECRET.
func isSecretMarker(segment string) bool {
	return SecrecyOf(segment) != Public && !strings.HasSuffix(segment, "s")
}

// BasePath hides the segments of an upstream's URL that are long enough to be a token.
func BasePath(path string) string {
	segments := strings.Split(path, "/")
	for i, shown := range new(Scrubber).Path("", segments) {
		if shown != segments[i] || len(shown) >= TokenLength {
			segments[i] = wire.Escape(Hidden)
		}
	}
	return strings.Join(segments, "/")
}
