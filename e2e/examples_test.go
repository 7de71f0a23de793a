package e2e

import (
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestEveryExampleConfigIsValid(t *testing.T) {
	t.Parallel()
	root, err := filepath.Abs("../examples")
	if err != nil {
		t.Fatal(err)
	}
	s := testbed.New(t, "")
	s.Env = []string{"GITEA_URL=http://127.0.0.1:3000"} // check makes no connection
	checked := 0
	err = filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if filepath.Ext(path) == ".yaml" {
			checked++
			if out, err := s.Command("check", "--config", path); err != nil {
				t.Errorf("%s: %v\n%s", path, err, out)
			}
		}
		return err
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d configs (error: %v)", checked, err)
	}
}
