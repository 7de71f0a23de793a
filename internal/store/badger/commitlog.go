package badger

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/store/durable"
)

// A commit is durable once it is in the commit log. The log is two files, which generations use in turn, each from
// offset zero. A file is reused only after its generation is in Badger. The files never grow, so a sync writes nothing
// but the commit, and cannot fail on a full disk.
//
// A frame is one commit: a CRC-32C of the rest of it; the CRC of the frame before it, which may be in
// the other file; the number of its generation; the length of its writes; and the writes. A write is
// its key's length and its key, and then its value's length plus one and its value, or else zero for
// a deletion. The chain of CRCs tells a frame from what an earlier generation left in the file.
const (
	logSize     = 1 << 20
	frameHeader = 4 + 4 + 8 + 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func logName(dir string, generation uint64) string {
	return filepath.Join(dir, fmt.Sprint(generation%2, ".commits"))
}

// commitLog is used only by the committer, which is the goroutine of commitLoop.
type commitLog struct {
	files      [2]*os.File
	generation uint64
	end        int
	last       uint32
	frame      []byte
}

// newCommitLog empties the files, so Badger must have all that they hold.
func newCommitLog(dir string) (*commitLog, error) {
	l := &commitLog{}
	for i := range l.files {
		f, err := os.OpenFile(logName(dir, uint64(i)), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err == nil {
			l.files[i], err = f, preallocate(f)
		}
		if err != nil {
			return nil, errors.Join(err, l.close())
		}
	}
	if err := durable.SyncDir(dir); err != nil {
		return nil, errors.Join(err, l.close())
	}
	return l, nil
}

// preallocate writes page by page, or Linux would cache the file in large pieces, and each sync would walk a whole one.
func preallocate(f *os.File) error {
	page := make([]byte, 4096)
	for range logSize / len(page) {
		if _, err := f.Write(page); err != nil {
			return err
		}
	}
	return f.Sync()
}

func (l *commitLog) close() (err error) {
	for _, f := range l.files {
		if f != nil {
			err = errors.Join(err, f.Close())
		}
	}
	return err
}

// remaining returns the bytes that are left for a generation.
func (l *commitLog) remaining(generation uint64) int {
	if generation != l.generation {
		return logSize - frameHeader
	}
	return logSize - frameHeader - l.end
}

// logged is the most bytes that a write takes in a frame.
func (w *write) logged() int { return len(w.key) + len(w.value) + 2*binary.MaxVarintLen32 }

// append returns once the writes are durable. They must fit in the remaining bytes.
func (l *commitLog) append(generation uint64, writes []write) error {
	if generation != l.generation {
		l.generation, l.end = generation, 0
	}
	frame := slices.Grow(l.frame[:0], frameHeader)[:frameHeader]
	for _, w := range writes {
		frame = append(binary.AppendUvarint(frame, uint64(len(w.key))), w.key...)
		if w.deleted {
			frame = append(frame, 0)
		} else {
			frame = append(binary.AppendUvarint(frame, uint64(len(w.value))+1), w.value...)
		}
	}
	binary.BigEndian.PutUint32(frame[4:], l.last)
	binary.BigEndian.PutUint64(frame[8:], generation)
	binary.BigEndian.PutUint32(frame[16:], uint32(len(frame)-frameHeader))
	l.frame, l.last = frame, crc32.Checksum(frame[4:], castagnoli)
	binary.BigEndian.PutUint32(frame, l.last)

	file := l.files[generation%2]
	if _, err := file.WriteAt(frame, int64(l.end)); err != nil {
		return err
	}
	l.end += len(frame)
	return syncData(file)
}

// readCommitLog returns the generations after have, which is Badger's last. It stops at the first incomplete frame.
func readCommitLog(dir string, have uint64) (found []*generation, err error) {
	var last uint32
	for number := have + 1; number <= have+2; number++ {
		content, err := os.ReadFile(logName(dir, number))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		g := newGeneration(number, 0)
		for frame := frameAt(content); frame != nil && binary.BigEndian.Uint64(frame[8:]) == number; frame = frameAt(content) {
			follows := binary.BigEndian.Uint32(frame[4:]) == last
			if g.commits == 0 && number > have+1 && (found == nil || !follows) {
				return nil, damaged("%s has lost commits", logName(dir, number-1))
			} else if g.commits > 0 && !follows {
				break
			}
			writes, ok := writesOf(frame[frameHeader:])
			if !ok {
				return nil, damaged("a commit in %s cannot be read", logName(dir, number))
			}
			g.add(writes)
			last, content = binary.BigEndian.Uint32(frame), content[len(frame):]
		}
		if g.commits > 0 {
			found = append(found, g)
		}
	}
	return found, nil
}

// frameAt gives nil unless content begins with a whole frame.
func frameAt(content []byte) []byte {
	if len(content) < frameHeader {
		return nil
	}
	size := frameHeader + int64(binary.BigEndian.Uint32(content[16:]))
	if size > int64(len(content)) || crc32.Checksum(content[4:size], castagnoli) != binary.BigEndian.Uint32(content) {
		return nil
	}
	return content[:size]
}

func writesOf(rest []byte) (writes []write, ok bool) {
	take := func(extra uint64) (taken []byte, none bool) {
		length, n := binary.Uvarint(rest)
		size := max(length, extra) - extra
		ok = ok && n > 0 && size <= uint64(len(rest)-n)
		if ok {
			taken, rest = rest[n:][:size], rest[n:][size:]
		}
		return taken, length < extra
	}
	for ok = true; ok && len(rest) > 0; {
		key, _ := take(0)
		value, deleted := take(1)
		writes = append(writes, write{key: string(key), value: value, deleted: deleted})
	}
	return writes, ok
}
