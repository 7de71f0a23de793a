//go:build integration

package integration

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// Most inputs here are larger than this cap on private memory, or have no end.
const memoryCap = 512 << 20

type endless byte

func (e endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = byte(e)
	}
	return len(p), nil
}

func bomb(t *testing.T, compress func(io.Writer) io.WriteCloser) io.Reader {
	out := new(bytes.Buffer)
	w := compress(out)
	_, err := io.CopyN(w, endless(' '), 2*memoryCap)
	check(t, err)
	check(t, w.Close())
	return io.MultiReader(strings.NewReader(fmt.Sprintf("Content-Length: %d\r\n\r\n", out.Len())), out)
}

func TestARequestPastALimitIsRefusedUnderAMemoryCap(t *testing.T) {
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.New(t, api.Config("  tools: {protocol: mcp, url: '"+api.URL+"/mcp'}\nroutes: [{name: r, upstream: api, match: POST /x, require: size(request.body) < 9}]"))
	s.Wrapper = []string{program(t, "prlimit"), fmt.Sprint("--data=", memoryCap)}
	s.Serve()
	sized := func(body string) io.Reader {
		return strings.NewReader(fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(body), body))
	}
	for name, c := range map[string]struct {
		path, head string
		rest       io.Reader
		want       string
	}{
		"an announced body":  {"api/x", "Content-Length: 99999999999\r\n\r\n", io.LimitReader(endless(' '), 64<<10), "413 too-large"},
		"an endless body":    {"api/x", "Transfer-Encoding: chunked\r\n\r\nfffffffff\r\n", endless(' '), "413 too-large"},
		"an endless message": {"tools", "Transfer-Encoding: chunked\r\n\r\nfffffffff\r\n", endless(' '), "413 too-large"},
		"an endless head":    {"api/x", "X: ", endless('a'), "431 too-large"},
		"gzip": {"api/x", "Content-Encoding: gzip\r\n", bomb(t, func(w io.Writer) io.WriteCloser {
			z, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
			return z
		}), "413 too-large"},
		"zstd": {"api/x", "Content-Encoding: zstd\r\n", bomb(t, func(w io.Writer) io.WriteCloser {
			z, _ := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest))
			return z
		}), "413 too-large"},
		"deep JSON":   {"api/x", "", sized(strings.Repeat("[", 15<<20) + strings.Repeat("]", 15<<20)), "413 too-large"},
		"many values": {"api/x", "", sized("[" + strings.Repeat("{},", 10<<20) + "{}]"), "422 too many"},
		"a long key":  {"api/x", "Idempotency-Key: " + strings.Repeat("k", 256) + "\r\n", sized("{}"), "400 bad-request"},
		"a long run":  {"api/x", "Sidecar-Run: " + strings.Repeat("r", 256) + "\r\n", sized("{}"), "400 bad-request"},
		"a long step": {"api/x", "Sidecar-Step: " + strings.Repeat("s", 1025) + "\r\n", sized("{}"), "400 bad-request"},
		"UTF-16":      {"api/x", "", sized("\xff\xfe{\x00}\x00"), "422 UTF-16"},
	} {
		conn, err := net.Dial("tcp", s.Listen)
		check(t, err)
		go func() {
			head := "POST /" + c.path + " HTTP/1.1\r\nHost: " + s.Listen + "\r\nContent-Type: application/json\r\n" + c.head
			_, _ = io.Copy(conn, io.MultiReader(strings.NewReader(head), io.LimitReader(c.rest, 4*memoryCap)))
		}()
		answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		body, _ := io.ReadAll(answer.Body)
		_, _ = answer.Body.Close(), conn.Close()
		if status, text, _ := strings.Cut(c.want, " "); fmt.Sprint(answer.StatusCode) != status || !bytes.Contains(body, []byte(text)) {
			t.Errorf("%s got %d %s, want %s", name, answer.StatusCode, body, c.want)
		}
	}
	s.Call("POST", "/api/x", "{}").Is(t, http.StatusCreated, "executed")
	api.Saw(t, "POST /x")
}

func TestAFileOrALinePastALimitIsRefusedUnderAMemoryCap(t *testing.T) {
	s := testbed.Start(t, "upstreams: {tools: {protocol: mcp}}")
	aliases := "a0: &a0 [x]\n"
	for i := range 40 {
		aliases += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	check(t, os.WriteFile(filepath.Join(s.Dir, "aliases"), []byte(aliases), 0o600))
	shell(t, s.Dir, fmt.Sprintf(`truncate -s 8G huge; printf 'idempotency-sidecar backup of ledger format 2\n\001k\377\377\377\377\017' >long; truncate -s 8G long
printf '#!/bin/sh\nexec prlimit --data=%d %s "$@"' >sidecar; chmod +x sidecar`, memoryCap, testbed.Binary()))
	for command, want := range map[string]string{
		"./sidecar check -c huge":                                                               "larger than 1MiB",
		"./sidecar check -c aliases":                                                            "with its aliases written out, the file has more than 250000 values",
		"./sidecar init --stdout --openapi huge":                                                "larger than 64 MiB",
		"./sidecar serve --tape huge":                                                           "larger than 256 MiB",
		"./sidecar explain /tools -d @huge":                                                     "larger than 256 MiB",
		"./sidecar restore long --store-dir new":                                                "too long",
		"./sidecar effects resolve e --as done --body @huge --admin-listen " + s.Admin:          "larger than",
		"head -c 1G huge | SIDECAR_URL=" + s.URL("") + " ./sidecar mcp --upstream tools -- cat": "longer than 128 MiB",
	} {
		says(t, shell(t, s.Dir, command+" || true"), want)
	}
}
