// Package backup copies a ledger whole: to a file, from one, and from store to store.
package backup

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// A backup is its first line; each record as its key's length, its key, its value's length and its value,
// with the lengths as varints; a zero; and the number of records in eight bytes and their SHA-256.
const (
	// Magic begins every backup.
	Magic     = "idempotency-sidecar backup of ledger format "
	firstLine = Magic + "%d\n"

	longestKey   = 64 << 10
	longestValue = 32 << 20
)

// Sum stands for a ledger's records.
type Sum struct {
	Records, Bytes int64
	Digest         [sha256.Size]byte
}

func (s Sum) trailer() []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(s.Records)), s.Digest[:]...)
}

// visitor takes records in order. A value lasts only for its visit.
type visitor func(key string, value []byte) error

// recordWriter writes records as a backup has them, and sums them.
type recordWriter struct {
	out  io.Writer
	hash hash.Hash
	head []byte
	Sum
}

func newRecordWriter(out io.Writer) *recordWriter {
	s := &recordWriter{hash: sha256.New()}
	s.out = io.MultiWriter(s.hash, out)
	return s
}

func (s *recordWriter) add(key string, value []byte) error {
	s.head = binary.AppendUvarint(append(binary.AppendUvarint(s.head[:0], uint64(len(key))), key...), uint64(len(value)))
	s.Records, s.Bytes = s.Records+1, s.Bytes+int64(len(s.head)+len(value))
	_, err := s.out.Write(s.head)
	if err == nil {
		_, err = s.out.Write(value)
	}
	return err
}

func (s *recordWriter) sum() Sum {
	s.hash.Sum(s.Digest[:0])
	return s.Sum
}

// Write writes a store as it is at one moment. It may be in use.
func Write(w io.Writer, store ledger.Store) error {
	if err := ledger.CheckUsable(store); err != nil {
		return err
	}
	out := bufio.NewWriterSize(w, 64<<10)
	_, _ = fmt.Fprintf(out, firstLine, ledger.Format) // the writer keeps its error
	records := newRecordWriter(out)
	if err := ledger.Export(store, records.add); err != nil {
		return err
	}
	_, _ = out.Write(append([]byte{0}, records.sum().trailer()...))
	return out.Flush()
}

// Check reads a backup to its end.
func Check(r io.Reader) (sum Sum, secret ledger.SecretCheck, err error) {
	sum, err = read(r, secret.Note)
	if err == nil && secret == nil {
		err = errors.New("there is no ledger in it")
	}
	return sum, secret, err
}

var errDamaged = errors.New("the backup is damaged")

// read visits records before it knows whether the whole is sound.
func read(r io.Reader, visit visitor) (_ Sum, err error) {
	in := bufio.NewReaderSize(r, 64<<10)
	line, err := in.ReadSlice('\n')
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull) {
		return Sum{}, err
	}
	var format int
	if _, err := fmt.Sscanf(string(line), firstLine, &format); err != nil || string(line) != fmt.Sprintf(firstLine, format) || format < 1 {
		return Sum{}, errors.New("it is not a sidecar's backup")
	} else if format > ledger.Format {
		return Sum{}, fmt.Errorf("the backup has format %d, which is newer than this sidecar's %d; run a newer sidecar", format, ledger.Format)
	}
	records := newRecordWriter(io.Discard)
	var key, value bytes.Buffer
	for {
		if err := readField(in, &key, longestKey); err != nil {
			return Sum{}, err
		} else if key.Len() == 0 {
			break
		}
		if err := readField(in, &value, longestValue); err != nil {
			return Sum{}, err
		}
		if err := errors.Join(records.add(key.String(), value.Bytes()), visit(key.String(), value.Bytes())); err != nil {
			return Sum{}, err
		}
	}
	sum := records.sum()
	switch rest, err := io.ReadAll(io.LimitReader(in, int64(len(sum.trailer())+1))); {
	case err != nil:
		return sum, cutOff(err)
	case len(rest) < len(sum.trailer()):
		return sum, cutOff(io.EOF)
	case !bytes.Equal(rest, sum.trailer()):
		return sum, fmt.Errorf("%w: its records do not match its checksum", errDamaged)
	}
	return sum, nil
}

func readField(in *bufio.Reader, into *bytes.Buffer, longest uint64) error {
	length, err := binary.ReadUvarint(in)
	if err == nil && length > longest {
		return fmt.Errorf("%w: a record is too long", errDamaged)
	}
	into.Reset()
	if err == nil {
		_, err = io.CopyN(into, in, int64(length))
	}
	return cutOff(err)
}

func cutOff(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the backup is cut off")
	} else if err != nil {
		return fmt.Errorf("the backup cannot be read: %w", err)
	}
	return nil
}
