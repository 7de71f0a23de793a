package testbed

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// StoredSecret is that of the ledgers under testdata. They hold nothing but what EveryState sends.
const StoredSecret = "SIDECAR_SECRET=the secret of the ledgers that the tests keep"

var store = flag.Bool("store", false, "write the present format's stored ledgers, if they are missing")

// EachFormat runs use on the file of this name in testdata/format<N>, for every format from the first that had
// one. With -store, write first makes the present format's. None is ever written again: it stands for users' data.
func EachFormat(t *testing.T, first int, name string, write, use func(t *testing.T, file string)) {
	for format := first; format <= ledger.Format; format++ {
		t.Run(fmt.Sprint("format ", format), func(t *testing.T) {
			file, err := filepath.Abs(filepath.Join("testdata", fmt.Sprint("format", format), name))
			if err == nil {
				_, err = os.Stat(file)
			}
			if err != nil && *store && format == ledger.Format {
				err = os.MkdirAll(filepath.Dir(file), 0o755)
				if err == nil {
					write(t, file)
				}
			}
			if err != nil {
				t.Fatalf("%v; for a new format, run this test once with -store", err)
			}
			use(t, file)
		})
	}
}
