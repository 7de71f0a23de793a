package payload

import (
	"encoding/base64"
	"io"
)

// NewBase64Reader decodes base64 or base64url, with or without padding and line breaks.
func NewBase64Reader(encoded io.Reader) io.Reader {
	return base64.NewDecoder(base64.RawStdEncoding, standardAlphabet{encoded})
}

// standardAlphabet turns padding into line breaks, which the decoder skips.
type standardAlphabet struct{ io.Reader }

func (s standardAlphabet) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	toStandardAlphabet(p[:n])
	return n, err
}

func toStandardAlphabet(encoded []byte) {
	for i, c := range encoded {
		switch c {
		case '-':
			encoded[i] = '+'
		case '_':
			encoded[i] = '/'
		case '=':
			encoded[i] = '\n'
		}
	}
}

// DecodeBase64Start decodes the first 64 characters into buffer, which must hold 48 bytes. It stops where the text is not base64.
func DecodeBase64Start(buffer, encoded []byte) []byte {
	var copied [64]byte
	start := copied[:copy(copied[:], encoded)]
	toStandardAlphabet(start)
	n, _ := base64.RawStdEncoding.Decode(buffer, start)
	return buffer[:n]
}
