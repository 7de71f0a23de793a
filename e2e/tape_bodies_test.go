package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const tapeShop = "upstreams: {shop: {url: 'https://shop.test'}}\n"

func tapeOf(entries ...string) []byte {
	return []byte(`{"log": {"version": "1.2", "entries": [` + strings.Join(entries, ",") + `]}}`)
}

func tapePost(path, postData string) string {
	return `{"request": {"method": "POST", "url": "https://shop.test` + path + `", "postData": ` + postData + `}, "response": {"status": 204, "headers": []}}`
}

func TestTheTextOfAHARPlaysInTheCharsetThatItsTypeNames(t *testing.T) {
	t.Parallel()
	cases := []struct{ charset, saved, played, playedCharset string }{
		{"ISO-8859-1", `"café €"`, "caf\xe9 \x80", "ISO-8859-1"},
		{`"Shift_JIS"`, `"日本"`, "\x93\xfa\x96\x7b", `"Shift_JIS"`},
		{"utf-16", `"é"`, "\xff\xfe\xe9\x00", "utf-16"},
		{"utf-16be", `"é"`, "\x00\xe9", "utf-16be"},
		{"UTF-8", `"café"`, "café", "UTF-8"},
		{"ISO-8859-1", `"Y2Fm6Q==", "encoding": "base64"`, "caf\xe9", "ISO-8859-1"},
		{"ISO-8859-1", `"日本"`, "日本", "utf-8"},
		{"x-unheard-of", `"café"`, "café", "utf-8"},
		{"iso-2022-kr", `"한"`, "한", "utf-8"},
	}
	entries := []string{
		tapePost("/text", `{"mimeType": "text/xml; charset=windows-1251", "text": "<a>да</a>"}`),
		tapePost("/form", `{"mimeType": "application/x-www-form-urlencoded; charset=ISO-8859-1", "params": [{"name": "thé", "value": "café"}]}`),
	}
	for i, c := range cases {
		entries = append(entries, fmt.Sprintf(`{"request": {"method": "GET", "url": "https://shop.test/%d"}, "response": {"status": 200,
			"headers": [{"name": "content-type", "value": %q}], "content": {"mimeType": "text/plain", "text": %s}}}`, i, "text/plain; charset="+c.charset, c.saved))
	}
	s := tapePlaying(t, tapeShop, tapeOf(entries...))
	s.Serve()
	for i, c := range cases {
		a := s.Call("GET", fmt.Sprint("/shop/", i), "").Is(t, http.StatusOK, "replayed")
		if kind := a.Header.Get("Content-Type"); a.Body != c.played || kind != "text/plain; charset="+c.playedCharset {
			t.Errorf("%s in %s played as %q in %s", c.saved, c.charset, a.Body, kind)
		}
	}
	s.Call("POST", "/shop/text", "<a>\xe4\xe0</a>", "Content-Type", "text/xml; charset=windows-1251").Is(t, http.StatusNoContent, "replayed")
	s.Call("POST", "/shop/form", "th%E9=caf%E9", "Content-Type", "application/x-www-form-urlencoded; charset=ISO-8859-1").Is(t, http.StatusNoContent, "replayed")
}

func TestAMultipartRequestThatAHARHasAsParamsIsMatched(t *testing.T) {
	t.Parallel()
	const params = `"params": [{"name": "title", "value": "Café\r\nmenu"}, {"name": "plain", "value": "", "fileName": "", "contentType": ""},
		{"name": "none", "fileName": "", "contentType": "application/octet-stream"},
		{"name": "file", "fileName": "the \"é\".txt", "contentType": "text/plain; charset=ISO-8859-1"%s}]}`
	s := tapePlaying(t, tapeShop+"routes: [{name: unsaved, match: POST /unsaved, fingerprint: {ignore: [body.file]}}]", tapeOf(
		tapePost("/boundary", `{"mimeType": "multipart/form-data; boundary=----WebKitFormBoundary7MA4", `+fmt.Sprintf(params, `, "value": "thé"`)),
		tapePost("/bare", `{"mimeType": "multipart/form-data", "text": "", `+fmt.Sprintf(params, `, "value": "thé"`)),
		tapePost("/unsaved", `{"mimeType": "multipart/form-data", `+fmt.Sprintf(params, "")),
	))
	s.Serve()
	const part = "--other\r\nContent-Disposition: form-data; name="
	const body = part + "\"title\"\r\n\r\nCafé\r\nmenu\r\n" + part + "\"plain\"\r\n\r\n\r\n" +
		part + "\"none\"; filename=\"\"\r\nContent-Type: application/octet-stream\r\n\r\n\r\n" +
		part + "\"file\"; filename=\"the %22é%22.txt\"\r\nContent-Type: text/plain; charset=ISO-8859-1\r\n\r\nth\xe9\r\n--other--\r\n"
	upload := func(path, body string) testbed.Answer {
		return s.Call("POST", "/shop"+path, body, "Content-Type", "multipart/form-data; boundary=other")
	}
	for _, path := range []string{"/boundary", "/bare", "/unsaved"} {
		upload(path, body).Is(t, http.StatusNoContent, "replayed")
	}
	for was, now := range map[string]string{"menu": "bill", ".txt": ".csv", "text/plain": "text/csv", "th\xe9": "tea"} {
		upload("/bare", strings.Replace(body, was, now, 1)).IsProblem(t, http.StatusUnprocessableEntity, "not-on-tape")
	}
}

func TestAnExportedTapePlaysTheSameBytesInAnyCharset(t *testing.T) {
	t.Parallel()
	const routes = "routes: [{name: echo, match: 'POST /{n}'}]"
	bodies := [][2]string{
		{"ISO-8859-1", "plain"}, {"ISO-8859-1", "caf\xe9"}, {"ISO-8859-1", "café, mislabelled"},
		{"utf-16le", "a\x00b\x00"}, {"iso-2022-jp", "\x1b$BF|K\\\x1b(B"}, {"x-unheard-of", "café"}, {"utf-8", "café"},
	}
	echoAll := func(s *testbed.Sidecar, outcome string) {
		t.Helper()
		for i, b := range bodies {
			kind := "text/plain; charset=" + b[0]
			a := s.Call("POST", fmt.Sprint("/api/", i), b[1], "Content-Type", kind, "Sidecar-Run", "r").Is(t, http.StatusOK, outcome)
			if a.Body != b[1] || a.Header.Get("Content-Type") != kind {
				t.Errorf("%q was %s as %q in %s", b, outcome, a.Body, a.Header.Get("Content-Type"))
			}
		}
	}
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
		_, _ = io.Copy(w, r.Body)
	})
	recorder := testbed.Start(t, api.Config(routes))
	echoAll(recorder, "executed")
	har := tapeExported(t, recorder, "r")
	player := tapePlaying(t, api.Config(routes), []byte(har))
	player.Serve()
	echoAll(player, "replayed")

	var saved tape.HAR
	startMust(t, json.Unmarshal([]byte(har), &saved))
	for i, entry := range saved.Log.Entries {
		if isText := entry.Response.Content.Encoding == ""; isText != (i == 0 || i == len(bodies)-1) {
			t.Errorf("%q was saved with the encoding %q", bodies[i], entry.Response.Content.Encoding)
		}
	}
}
