package payload

import "bytes"

const (
	// MaxValues bounds a body that is parsed into values. Parsed, a value takes many times its bytes.
	MaxValues = 200_000
	// valueCost is about what one parsed value takes, with its place in a list or a map. An object takes objectCost more.
	valueCost, objectCost = 128, 256
)

// ValuesCost estimates the memory that a body's values take once they are parsed, besides their text. decodedSize is zero
// unless the body is compressed.
func ValuesCost(body []byte, decodedSize int64) int64 {
	if decodedSize > 0 {
		const bytesPerValue = 8 // assumed of content that is not at hand
		return min(decodedSize/bytesPerValue, MaxValues) * valueCost
	}
	count := func(c byte) int64 { return int64(bytes.Count(body, []byte{c})) }
	objects := count('{')
	values := objects + count('[') + count(',') + count('&') + count('\n')
	return min(values, MaxValues)*valueCost + min(objects, MaxValues)*objectCost
}
