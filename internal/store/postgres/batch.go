package postgres

import (
	"hash/crc32"
	"slices"
)

// lockStripes is how many locks the keys share. It bounds the entries that all replicas together take in the database's
// lock table. It must be the same for every replica.
const lockStripes = 1024

// A batch ends at the first update that takes it past one of these.
const (
	batchKeys  = 4096
	batchBytes = 4 << 20
)

// batch is the updates that share a statement. Updates that depend on each other form a group, which commits or is
// refused as a whole. So a key that replicas contend for delays no other group.
type batch struct {
	updates []*update
	// parent is a union-find forest of the groups. Each update points to an earlier one of its group, or to itself.
	parent      []int
	writes      map[string]write
	keys, bytes int
}

// write is the last value written to a key, and the update that wrote it.
type write struct {
	value []byte
	by    int
}

func (b *batch) full() bool { return b.keys >= batchKeys || b.bytes >= batchBytes }

func (b *batch) add(u *update) {
	i := len(b.updates)
	b.updates, b.parent = append(b.updates, u), append(b.parent, i)
	for _, earlier := range u.dependsOn {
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
	for b.parent[i] != i {
		b.parent[i] = b.parent[b.parent[i]]
		i = b.parent[i]
	}
	return i
}

func (b *batch) join(i, j int) {
	i, j = b.group(i), b.group(j)
	b.parent[max(i, j)] = min(i, j)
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
