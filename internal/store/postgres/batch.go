package postgres

import (
	"hash/crc32"
	"slices"
)

// lockStripes is how many locks the keys share. It bounds what all replicas together take of the
// database's lock table, and must be the same for all of them.
const lockStripes = 1024

// A batch ends at the first update that takes it past one of these.
const (
	batchKeys  = 4096
	batchBytes = 4 << 20
)

// batch is the updates that share a statement. Those that depend on each other form a group, which
// is written or refused as one, so a key that replicas contend for holds up no other.
type batch struct {
	updates []*update
	// leader has for each update an earlier one of its group, or itself.
	leader      []int
	writes      map[string]write
	keys, bytes int
}

// write is the last of a key, and the update that made it.
type write struct {
	value []byte
	by    int
}

func (b *batch) full() bool { return b.keys >= batchKeys || b.bytes >= batchBytes }

func (b *batch) add(u *update) {
	i := len(b.updates)
	b.updates, b.leader = append(b.updates, u), append(b.leader, i)
	for _, earlier := range u.follows {
		b.join(i, earlier)
	}
	for key, value := range u.writes {
		if earlier, ok := b.writes[key]; ok {
			b.join(i, earlier.by)
		}
		b.writes[key], b.bytes = write{value, i}, b.bytes+len(value)
	}
	b.keys += len(u.reads) + len(u.writes)
}

func (b *batch) group(i int) int {
	for b.leader[i] != i {
		b.leader[i] = b.leader[b.leader[i]]
		i = b.leader[i]
	}
	return i
}

func (b *batch) join(i, j int) {
	i, j = b.group(i), b.group(j)
	b.leader[max(i, j)] = min(i, j)
}

// statement is a batch as the arguments of sidecar_commit.
type statement struct {
	stripes, readGroups, writeGroups []int32
	readKeys, writeKeys, writeValues [][]byte
	readVersions                     []int64
	readers                          []*update
}

func (b *batch) statement() (st statement) {
	locked := func(key string) []byte {
		bytes := []byte(key)
		st.stripes = append(st.stripes, int32(crc32.ChecksumIEEE(bytes)%lockStripes))
		return bytes
	}
	for i, u := range b.updates {
		for key, version := range u.reads {
			st.readGroups, st.readKeys = append(st.readGroups, int32(b.group(i))), append(st.readKeys, locked(key))
			st.readVersions, st.readers = append(st.readVersions, version), append(st.readers, u)
		}
	}
	for key, w := range b.writes {
		st.writeGroups, st.writeKeys = append(st.writeGroups, int32(b.group(w.by))), append(st.writeKeys, locked(key))
		st.writeValues = append(st.writeValues, w.value)
	}
	slices.Sort(st.stripes)
	st.stripes = slices.Compact(st.stripes)
	return st
}
