package payload

import "bytes"

const (
	// MaxValues bounds a body that is parsed into values. Parsed, a value takes many times its bytes.
	MaxValues = 200_000
	// valueCost is about what one parsed value takes, with its place in a list or a map.
	valueCost = 128
)

// ValuesCost estimates the memory that a body's values take once they are parsed, besides their text. decodedSize is zero
// unless the body is compressed.
func ValuesCost(body []byte, decodedSize int64) int64 {
	const bytesPerValue = 8 // assumed of content that is not at hand
	values := decodedSize / bytesPerValue
	if decodedSize == 0 {
		for _, separator := range [...]string{",", "&", "[", "{", "\n"} {
			values += int64(bytes.Count(body, []byte(separator)))
		}
	}
	return min(values, MaxValues) * valueCost
}
