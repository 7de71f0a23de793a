package payload

import (
	"fmt"
	"io"
	"os"
)

const maxFileMiB = 256

// ReadFile reads a body that a person gives a command. A file that is too large is refused unread.
func ReadFile(r io.Reader) ([]byte, error) {
	tooLarge := fmt.Errorf("the body is larger than %d MiB, the most that a command takes", maxFileMiB)
	if f, isFile := r.(*os.File); isFile {
		if info, err := f.Stat(); err == nil && info.Size() > maxFileMiB<<20 {
			return nil, tooLarge
		}
	}
	content, err := io.ReadAll(io.LimitReader(r, maxFileMiB<<20+1))
	if len(content) > maxFileMiB<<20 {
		return nil, tooLarge
	}
	return content, err
}
