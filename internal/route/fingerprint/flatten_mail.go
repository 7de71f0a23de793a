package fingerprint

import (
	"bufio"
	"bytes"
	"io"
	"maps"
	"math"
	"mime"
	"net/mail"
	"net/textproto"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
)

const (
	shortestMail      = 24
	longestMailHeader = 256 << 10
)

// mail records a MIME mail, raw or in base64. It reports false if the content is not a mail.
func (r *recorder) mail(content []byte) bool {
	if len(content) < shortestMail {
		return false
	}
	isRaw := beginsWithHeader(content) && bytes.IndexByte(content, '\n') > 0
	var start [48]byte
	if !isRaw && !beginsWithHeader(payload.DecodeBase64Start(start[:], content)) {
		return false
	}
	var source io.Reader = bytes.NewReader(content)
	if !isRaw {
		source = payload.NewBase64Reader(source)
	}
	return r.nested(func() bool { return r.readMail(source) })
}

// MayHaveBase64Mail is a quick test of whether Flatten could decode a mail that lies somewhere in the content.
func MayHaveBase64Mail(content []byte) bool {
	var start [48]byte
	for i := 0; i+shortestMail <= len(content); i++ {
		// In base64, a letter's first six bits are one of these characters.
		if c := content[i]; (c < 'Q' || c > 'W') && (c < 'Y' || c > 'Z') && (c < 'a' || c > 'e') || i > 0 && !isBeforeValue(content[i-1]) {
			continue
		}
		if beginsWithHeader(payload.DecodeBase64Start(start[:], content[i:])) {
			return true
		}
	}
	return false
}

// isBeforeValue is true of what precedes a value in JSON, a form, XML or a multipart, and of the end of %22.
func isBeforeValue(c byte) bool {
	return c == '"' || c == '=' || c == '>' || c == '\'' || c == '[' || c == '2' || c <= ' '
}

func beginsWithHeader(content []byte) bool {
	for i, c := range content[:min(len(content), 48)] {
		if lower := c | 0x20; (lower < 'a' || lower > 'z') && (i == 0 || c != '-') {
			return c == ':' && i > 1
		}
	}
	return false
}

func (r *recorder) readMail(source io.Reader) bool {
	limited := &io.LimitedReader{R: source, N: longestMailHeader}
	content := bufio.NewReader(limited)
	header, err := textproto.NewReader(content).ReadMIMEHeader()
	if err != nil || limited.N == 0 || !isMailHeader(header) {
		return false
	}
	limited.N = math.MaxInt64
	r.undeclared, r.mailHeader = true, true
	seen := siblings{}
	for _, name := range slices.Sorted(maps.Keys(header)) {
		if isFraming(name) {
			continue
		}
		for _, value := range header[name] {
			r.mailHeaderLine(strings.ToLower(name), value, seen)
		}
		delete(header, name)
	}
	r.mailHeader = false
	return r.streamedPart(newEntity(header), content, seen)
}

// isMailHeader asks for an address and one more header of a mail, so that a note that begins with "To: do" stays text.
func isMailHeader(header textproto.MIMEHeader) bool {
	has := func(name string) bool { return header[name] != nil }
	addresses := header.Get("To") + header.Get("From") + header.Get("Cc") + header.Get("Bcc")
	return has("Mime-Version") || strings.Contains(addresses, "@") && (has("Subject") || has("Message-Id") || has("Content-Type"))
}

func (r *recorder) mailHeaderLine(name, value string, seen siblings) {
	if slices.Contains([]string{"from", "to", "cc", "bcc", "reply-to", "sender"}, name) {
		addresses, err := mail.ParseAddressList(value)
		for _, a := range addresses {
			parent := r.enterNext(name, seen)
			r.plain([]byte(a.Address))
			if a.Name != "" {
				r.named("label", a.Name, siblings{})
			}
			r.leave(parent)
		}
		if err == nil {
			return
		}
	}
	if decoded, err := new(mime.WordDecoder).DecodeHeader(value); err == nil {
		value = decoded
	}
	r.named(name, value, seen)
}
