package wire

import "strings"

// SplitURL leaves the path as it was written, which net/url would not always accept.
func SplitURL(text string) (scheme, authority, rest string) {
	scheme, rest, _ = strings.Cut(text, "://")
	authority, rest = CutSegment(rest)
	return scheme, authority, rest
}

// CutSegment cuts before the first slash or question mark, where an authority or an upstream's name ends.
func CutSegment(text string) (first, rest string) {
	end := strings.IndexAny(text+"/", "/?")
	return text[:end], text[end:]
}
