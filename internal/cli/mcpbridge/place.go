package mcpbridge

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
)

// serverName identifies a server by its folder and its command. Its effects and their undos belong to
// that name. The command is only hashed, since an argument can be a secret.
func serverName(command []string) (string, error) {
	folder, err := os.Getwd()
	if err == nil {
		folder, err = filepath.EvalSymlinks(folder)
	}
	if err != nil {
		return "", fmt.Errorf("the server's folder cannot be read: %w", err)
	}
	digest := sha256.Sum256(fmt.Appendf(nil, "%q", command))
	return fmt.Sprintf("%s#%x", (&url.URL{Path: filepath.ToSlash(folder)}).EscapedPath(), digest[:8]), nil
}
