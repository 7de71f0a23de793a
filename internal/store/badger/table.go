package badger

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/dgraph-io/badger/v4/fb"
	"github.com/dgraph-io/badger/v4/pb"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/badger/v4/y"
	"google.golang.org/protobuf/proto"
)

// tableFile checks one of Badger's tables. Badger's own check ends the process on some kinds of damage.
//
// A table is its blocks, an index, the index's length, a checksum and the checksum's length. A
// block too ends in a checksum and its length. Lengths take four bytes.
type tableFile struct {
	id       uint64
	path     string
	size     int64
	modified time.Time
	index    *fb.TableIndex
}

var errChecksum = errors.New("it fails its checksum")

func openTable(dir string, id uint64) (*tableFile, error) {
	t := &tableFile{id: id, path: table.NewFilename(id, dir)}
	f, err := os.Open(t.path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	end := info.Size()
	// back reads the length that ends at end, and the bytes before it.
	back := func() []byte {
		var length [4]byte
		if _, err := f.ReadAt(length[:], end-4); err != nil || int64(binary.BigEndian.Uint32(length[:])) > end-4 {
			return nil
		}
		content := make([]byte, binary.BigEndian.Uint32(length[:]))
		end -= 4 + int64(len(content))
		if _, err := f.ReadAt(content, end); err != nil {
			return nil
		}
		return content
	}
	sum := back()
	index := back()
	if !matches(index, sum) {
		return nil, fmt.Errorf("the index of %s: %w", t.path, errChecksum)
	}
	t.size, t.modified, t.index = info.Size(), info.ModTime(), fb.GetRootAsTableIndex(index, 0)
	return t, nil
}

func matches(content, encodedSum []byte) bool {
	var sum pb.Checksum
	return len(content) > 0 && proto.Unmarshal(encodedSum, &sum) == nil && sum.GetAlgo() == pb.Checksum_CRC32C &&
		y.VerifyChecksum(content, &sum) == nil
}

// verify reads the blocks from the one numbered first, into buf, which it gives back for the next table.
func (t *tableFile) verify(first int, buf []byte) ([]byte, error) {
	f, err := os.Open(t.path)
	if err != nil {
		return buf, err
	}
	defer func() { _ = f.Close() }()
	const readSize = 256 << 10
	var at fb.BlockOffset
	var rest []byte // of the last read; blocks follow one another
	for i := first; i < t.index.OffsetsLength(); i++ {
		t.index.Offsets(&at, i)
		size := int(at.Len())
		if len(rest) < size {
			buf = slices.Grow(buf[:0], max(size, readSize))
			n, err := f.ReadAt(buf[:cap(buf)], int64(at.Offset()))
			if n < size {
				return buf, fmt.Errorf("%s: %w", t.path, errors.Join(err, io.ErrUnexpectedEOF))
			}
			rest = buf[:n]
		}
		block := rest[:size-4]
		split := len(block) - int(binary.BigEndian.Uint32(rest[size-4:]))
		if split < 0 || !matches(block[:split], block[split:]) {
			return buf, fmt.Errorf("the block at byte %d of %s: %w", at.Offset(), t.path, errChecksum)
		}
		rest = rest[size:]
	}
	return buf, nil
}
