package memory

import (
	"errors"
	"io"
)

const (
	// copies is what an answer takes in times its size: the body, and its encrypted copy. A body in chunks is joined
	// before it is encrypted, so the join costs no more.
	copies                      = 2
	smallestChunk, largestChunk = 4 << 10, 1 << 20
)

// Buffer collects an answer as it arrives. It never makes the upstream wait, since a timeout at either end would lose
// the answer. What the budget has no room for goes to a file, until Bytes is called. A Buffer must be closed.
type Buffer struct {
	hold *Hold
	// base is the hold's size without the buffer.
	base, expected int64
	size, capacity int64
	// The content is chunks, then spill, then overflow. overflow is used only if the file takes no more.
	chunks   [][]byte
	spill    *spillFile
	overflow []byte
}

// NewBuffer makes a buffer that is charged to the hold. expected is its final size, or negative if that is not known.
func (h *Hold) NewBuffer(expected int64) *Buffer {
	h.setUrgent(true)
	return &Buffer{hold: h, base: h.Size(), expected: expected}
}

// Len is the bytes that have been written.
func (b *Buffer) Len() int64 { return b.size }

// room gives the free end of the last chunk. It is empty once the budget has refused another chunk.
func (b *Buffer) room() []byte {
	if b.spill != nil {
		return nil
	}
	if b.size == b.capacity {
		more := min(max(b.size, smallestChunk), largestChunk)
		if b.expected > b.size {
			more = b.expected - b.size
		}
		if !b.hold.TryGrowTo(b.base + copies*(b.capacity+more)) {
			b.spill = newSpillFile(b.hold.budget.options)
			return nil
		}
		b.chunks, b.capacity = append(b.chunks, make([]byte, more)), b.capacity+more
	}
	last := b.chunks[len(b.chunks)-1]
	return last[int64(len(last))-(b.capacity-b.size):]
}

// Write never fails.
func (b *Buffer) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n := copy(b.room(), rest)
		if n == 0 {
			n = len(rest)
			if !b.spill.write(rest) {
				b.overflow = append(b.overflow, rest...)
				b.hold.Note(b.base + copies*(b.capacity+int64(len(b.overflow))))
			}
		}
		b.size, rest = b.size+int64(n), rest[n:]
	}
	return len(p), nil
}

// Fill reads until the source ends or the buffer has limit bytes.
func (b *Buffer) Fill(source io.Reader, limit int64) error {
	for b.size < limit {
		room := b.room()
		if len(room) == 0 {
			_, err := io.Copy(b, io.LimitReader(source, limit-b.size))
			return err
		}
		n, err := source.Read(room[:min(int64(len(room)), limit-b.size)])
		b.size += int64(n)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

// Bytes gives the content, which is never nil, and closes the buffer. It waits for memory if a part is in the file.
func (b *Buffer) Bytes() ([]byte, error) {
	defer b.Close()
	if b.spill == nil && len(b.chunks) == 1 {
		return b.chunks[0][:b.size], nil
	}
	b.hold.Demand(b.base + copies*b.size)
	content, filled := make([]byte, b.size), 0
	for _, chunk := range b.chunks {
		filled += copy(content[filled:], chunk)
	}
	if b.spill == nil {
		return content, nil
	}
	spilledEnd := len(content) - len(b.overflow)
	copy(content[spilledEnd:], b.overflow)
	return content, b.spill.read(content[filled:spilledEnd])
}

// Close drops the content. The hold keeps its size.
func (b *Buffer) Close() {
	if b.spill != nil {
		b.spill.close()
	}
	b.chunks, b.spill, b.overflow = nil, nil, nil
}
