package e2e

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	brotli "github.com/molecule-man/go-brrr"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

type cutFormat struct{ header, body string }

func cutFormats() map[string]cutFormat {
	text := strings.Repeat("a receipt, ", 30)
	packed := func(coding string, open func(io.Writer) io.WriteCloser) cutFormat {
		var out bytes.Buffer
		w := open(&out)
		_, _ = io.WriteString(w, text)
		_ = w.Close()
		return cutFormat{"Content-Type: text/plain\r\nContent-Encoding: " + coding, out.String()}
	}
	return map[string]cutFormat{
		"gzip":      packed("gzip", func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) }),
		"zlib":      packed("deflate", func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) }),
		"deflate":   packed("deflate", func(w io.Writer) io.WriteCloser { return faithfulMust(flate.NewWriter(w, 5)) }),
		"brotli":    packed("br", func(w io.Writer) io.WriteCloser { return faithfulMust(brotli.NewWriter(w, 5)) }),
		"zstd":      packed("zstd", func(w io.Writer) io.WriteCloser { return faithfulMust(zstd.NewWriter(w)) }),
		"json":      {"Content-Type: application/x-amz-json-1.0", `{"id":"receipt"}`},
		"ndjson":    {"Content-Type: application/x-ndjson", "{\"n\":1}\n{\"id\":\"receipt\"}\n"},
		"xml":       {"Content-Type: text/xml", `<?xml version="1.0" encoding="ISO-8859-1"?><a:r xmlns:a="u"><id>1&nbsp;</id><e/></a:r>`},
		"multipart": {"Content-Type: multipart/mixed; boundary=part", "--part\r\n\r\nreceipt\r\n--part--"},
		"events":    {"Content-Type: text/event-stream", "data: 1\n\ndata: receipt\n\n"},
	}
}

func TestAnAnswerWithNoLengthThatIsCutOffIsNeverReplayed(t *testing.T) {
	t.Parallel()
	formats := cutFormats()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		query := r.URL.Query()
		format := formats[query.Get("format")]
		if query.Has("cut") {
			format.body = format.body[:len(format.body)-6]
		}
		if query.Has("chunked") {
			format.header, format.body = format.header+"\r\nTransfer-Encoding: chunked", fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", len(format.body), format.body)
		}
		rawAnswer(w, "HTTP/1.1 200 OK\r\nConnection: close\r\n"+format.header+"\r\n\r\n"+format.body)
	})
	s := testbed.Start(t, api.Config("routes:\n  - {name: write, match: POST /write, key: derived}\n  - {name: read, match: POST /read, read: true}\n"))
	for name, format := range formats {
		framings := []string{""}
		if strings.Contains(format.header, "Content-Encoding") {
			framings = append(framings, "&chunked")
		}
		for _, framing := range framings {
			t.Run(name+framing, func(t *testing.T) {
				twice := func(target string) (testbed.Answer, int) {
					s.Call("POST", "/api"+target, `{}`, "Sidecar-Run", "r", "Accept-Encoding", "*")
					return s.Call("POST", "/api"+target, `{}`, "Sidecar-Run", "r", "Accept-Encoding", "*"), len(api.Seen("POST " + target))
				}
				query := "?format=" + name + framing
				for _, path := range []string{"/write", "/read"} {
					if retry, sent := twice(path + query + "&whole"); retry.Outcome() != "replayed" || retry.Body != format.body || sent != 1 {
						t.Errorf("a whole answer to %s was sent for %d times, and its retry got %+v", path, sent, retry)
					}
				}
				if retry, sent := twice("/write" + query + "&cut"); retry.Code() != "outcome-unknown" || sent != 1 {
					t.Errorf("a write was sent %d times, and its retry got %+v", sent, retry)
				}
				if retry, sent := twice("/read" + query + "&cut"); retry.Outcome() == "replayed" || sent != 2 {
					t.Errorf("a read was sent %d times, and its retry got %+v", sent, retry)
				}
			})
		}
	}
}
