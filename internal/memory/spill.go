package memory

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"os"
)

// spillFile is a temporary file. An answer can hold secrets, so the file is encrypted with a key that is never stored.
type spillFile struct {
	checkSpace func() error
	file       *os.File // nil if it could not be made
	key        cipher.Block
	encrypter  cipher.Stream
	scratch    []byte
	failed     bool
	// named is true on Windows, where a file cannot be removed while it is open.
	named bool
}

func newSpillFile(o Options) *spillFile {
	file, err := os.CreateTemp(o.SpillDir, "answer-*.tmp")
	if err != nil {
		return &spillFile{failed: true}
	}
	s := &spillFile{checkSpace: o.CheckSpace, file: file, named: os.Remove(file.Name()) != nil}
	key := make([]byte, 32)
	_, _ = rand.Read(key)         // it never fails
	s.key, _ = aes.NewCipher(key) // fails only on a wrong key size
	s.encrypter = s.newStream()
	return s
}

// newStream begins at zero, since the key encrypts one text only.
func (s *spillFile) newStream() cipher.Stream {
	return cipher.NewCTR(s.key, make([]byte, aes.BlockSize))
}

// write reports whether the file has taken all of p. After one failure it takes nothing more.
func (s *spillFile) write(p []byte) bool {
	s.failed = s.failed || s.checkSpace() != nil
	if !s.failed {
		s.scratch = append(s.scratch[:0], p...)
		s.encrypter.XORKeyStream(s.scratch, s.scratch)
		_, err := s.file.Write(s.scratch)
		s.failed = err != nil
	}
	return !s.failed
}

// read fills content from the start of the file.
func (s *spillFile) read(content []byte) error {
	if len(content) == 0 {
		return nil
	}
	_, err := s.file.ReadAt(content, 0)
	s.newStream().XORKeyStream(content, content)
	return err
}

// close reports no error, since the content is no longer needed.
func (s *spillFile) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
	if s.named {
		_ = os.Remove(s.file.Name())
	}
}
