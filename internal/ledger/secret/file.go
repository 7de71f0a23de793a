package secret

import (
	"crypto/rand"
	"os"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/store/durable"
	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
)

// ReadFile reads a secret or a token, without the BOM or line ending that an editor adds.
func ReadFile(path string) (string, error) {
	content, err := os.ReadFile(path)
	return strings.TrimSpace(bom.Trim(string(content))), err
}

// CreateFile makes up a secret or a token, and keeps it in a file that only its owner can read.
func CreateFile(path string) (string, error) {
	value := rand.Text() + rand.Text()
	return value, durable.WriteFile(path, []byte(value+"\n"))
}
