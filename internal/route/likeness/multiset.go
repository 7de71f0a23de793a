package likeness

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strings"
)

// multiset hashes pairs of a path and a value, whatever their order.
type multiset struct {
	bytes, sorted []byte
	records       []record
}

type record struct{ start, end int }

func (m *multiset) targets(fields []field) [32]byte {
	for i := range fields {
		if f := &fields[i]; f.role == target {
			start := len(m.bytes)
			m.bytes = appendWithoutIndexes(m.bytes, f.Path)
			m.finishRecord(start, f.loose)
		}
	}
	return m.sum()
}

// values leaves out noise, and the fields that omit accepts.
func (m *multiset) values(fields []field, omit func(*field) bool) [32]byte {
	for i := range fields {
		if f := &fields[i]; f.role != noise && (omit == nil || !omit(f)) {
			start := len(m.bytes)
			m.bytes = append(m.bytes, f.Path...)
			if f.role == empty { // null is not "null"
				m.bytes = append(m.bytes, '[')
			}
			m.finishRecord(start, f.exact)
		}
	}
	return m.sum()
}

// finishRecord ends a record with the lengths of its path and its value, so that no two sets give the same bytes.
func (m *multiset) finishRecord(start int, value string) {
	lengths := uint64(len(m.bytes)-start)<<32 | uint64(len(value))
	m.bytes = binary.BigEndian.AppendUint64(append(m.bytes, value...), lengths)
	m.records = append(m.records, record{start, len(m.bytes)})
}

// sum empties the set.
func (m *multiset) sum() [32]byte {
	slices.SortFunc(m.records, func(a, b record) int {
		if longer := (a.end - a.start) - (b.end - b.start); longer != 0 { // any fixed order will do, and this one is cheap
			return longer
		}
		return bytes.Compare(m.bytes[a.start:a.end], m.bytes[b.start:b.end])
	})
	m.sorted = m.sorted[:0]
	for _, r := range m.records {
		m.sorted = append(m.sorted, m.bytes[r.start:r.end]...)
	}
	m.bytes, m.records = m.bytes[:0], m.records[:0]
	return sha256.Sum256(m.sorted)
}

func appendWithoutIndexes(out []byte, path string) []byte {
	for {
		open := strings.IndexByte(path, '[')
		if open < 0 {
			return append(out, path...)
		}
		out = append(out, path[:open]...)
		_, path, _ = strings.Cut(path[open:], "]")
	}
}

func withoutIndexes(path string) string { return string(appendWithoutIndexes(nil, path)) }
