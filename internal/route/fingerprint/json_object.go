package fingerprint

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"math"
	"slices"
)

// member is the span of a name and its value in the output, from the start of its object. A body can have millions, so a
// member is small. An ignored member keeps its name, to detect duplicates.
type member struct {
	start, end uint32
	// sortKey is four bytes of the name, while a large object is sorted.
	sortKey uint32
}

// manyMembers is the number past which an object is treated as large.
const manyMembers = 1 << 12

// name gives the member's name as it is written, with its length.
func (m member) name(object []byte) []byte {
	written := object[m.start:]
	size, sizeLength := binary.Uvarint(written[1:])
	return written[:1+sizeLength+int(size)]
}

func (e *encoder) object(ignore []string) (err error) {
	start, first := len(e.out), len(e.members)
	for !e.take('}') {
		if len(e.members) > first && !e.take(',') {
			return errMalformed
		}
		name, ok := e.text()
		if !ok || !e.take(':') {
			return errMalformed
		}
		m := member{start: uint32(len(e.out) - start)}
		e.out = appendText(append(e.out, ':'), name)
		if len(ignore) == 0 && e.recorder == nil {
			err = e.value(nil)
		} else {
			err = e.child(name, false, ignore)
		}
		if err != nil {
			return err
		}
		if int64(len(e.out)-start) > math.MaxUint32 {
			return errMalformed
		}
		m.end = uint32(len(e.out) - start)
		if len(e.members)-first == manyMembers && !sortMembers(e.members[first:], e.out[start:], 0) { // the rest need not be read
			return errMalformed
		}
		if len(e.members) == cap(e.members) && len(e.members) >= 16*manyMembers { // room for all that can follow saves many copies
			e.members = slices.Grow(e.members, 1+min(bytes.Count(e.rest, []byte(":")), len(e.rest)/len(`,"":0`)))
		}
		e.members = append(e.members, m)
	}
	members := e.members[first:]
	e.members = e.members[:first]
	if !sortMembers(members, e.out[start:], 0) {
		return errMalformed
	}
	e.replaceByObject(start, members)
	return nil
}

// sortMembers sorts by name, given that all names agree up to this offset. It reports false if two are equal. A large
// object is sorted by four bytes at a time, since to compare whole names would miss the processor's cache at every step.
func sortMembers(members []member, object []byte, offset int) (distinct bool) {
	if len(members) <= manyMembers {
		order := func(a, b member) int { return bytes.Compare(a.name(object), b.name(object)) }
		slices.SortFunc(members, order)
		for i := 1; i < len(members); i++ {
			if order(members[i-1], members[i]) == 0 {
				return false
			}
		}
		return true
	}
	for i, m := range members {
		name := m.name(object)
		if len(name) <= offset { // a name begins with its length, so the others end here too
			return false
		}
		var key [4]byte
		copy(key[:], name[offset:])
		members[i].sortKey = binary.BigEndian.Uint32(key[:])
	}
	slices.SortFunc(members, func(a, b member) int { return cmp.Compare(a.sortKey, b.sortKey) })
	for len(members) > 0 {
		equal := 1
		for equal < len(members) && members[equal].sortKey == members[0].sortKey {
			equal++
		}
		if !sortMembers(members[:equal], object, offset+4) {
			return false
		}
		members = members[equal:]
	}
	return true
}

// replaceByObject replaces the output from start on by the object of these sorted members.
func (e *encoder) replaceByObject(start int, members []member) {
	const hashedAtOnce = 32 << 10
	object, long := e.out[start:], hash.Hash(nil)
	e.scratch = e.scratch[:0]
	for _, m := range members {
		written := object[m.start:m.end]
		switch {
		case len(written) == len(m.name(object)): // it is ignored
		case len(e.scratch)+len(written) <= hashedAtOnce:
			e.scratch = append(e.scratch, written...)
		default:
			if long == nil {
				long = sha256.New()
			}
			long.Write(e.scratch)
			long.Write(written)
			e.scratch = e.scratch[:0]
		}
	}
	switch {
	case long != nil:
		long.Write(e.scratch)
		e.out = long.Sum(append(e.out[:start], '#'))
	case len(e.scratch) > longObject:
		e.out = appendDigest(append(e.out[:start], '#'), e.scratch)
	default:
		e.out = append(append(append(e.out[:start], '{'), e.scratch...), '}')
	}
}
