package secret

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/store/durable"
	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
)

// maxFileMiB leaves room for a bundle of certificates.
const maxFileMiB = 16

// ReadFile reads a secret or a token, without the BOM or line ending that an editor adds.
func ReadFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	content, err := io.ReadAll(io.LimitReader(f, maxFileMiB<<20+1))
	if len(content) > maxFileMiB<<20 {
		return "", fmt.Errorf("%s is larger than %d MiB, the limit for a secret or a certificate", path, maxFileMiB)
	}
	return strings.TrimSpace(bom.Trim(string(content))), err
}

// CreateFile makes up a secret or a token, and keeps it in a file that only its owner can read.
func CreateFile(path string) (string, error) {
	value := rand.Text() + rand.Text()
	return value, durable.WriteFile(path, []byte(value+"\n"))
}
