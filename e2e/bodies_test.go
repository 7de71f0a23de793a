package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestAnUndosTextBodyIsSentAsItsContentTypeSays(t *testing.T) {
	t.Parallel()
	const name = `a&b <c> "d"`
	for _, tc := range []struct{ contentType, body, want string }{
		{"text/xml", `<Cancel name="${request.body.name}">${response.body.id}</Cancel>`, `<Cancel name="a&amp;b &lt;c&gt; &#34;d&#34;">1</Cancel>`},
		{"application/soap+xml; charset=utf-8", `<id>${request.body.name}</id>`, `<id>a&amp;b &lt;c&gt; &#34;d&#34;</id>`},
		{"application/xml", `${request.body.name}`, name},
		{"application/x-www-form-urlencoded", `name=${request.body.name}`, `name=a%26b%20%3Cc%3E%20%22d%22`},
		{"text/plain", `cancel ${request.body.name}`, "cancel " + name},
		{"text/csv", `cancel,${response.body.id}`, "cancel,1"},
		{"text/csv", `cancel,${request.body.name}`, ""}, // it cannot be escaped, so it is not sent
		{"application/json", `cancel ${response.body.id}`, `"cancel 1"`},
	} {
		t.Run(tc.contentType, func(t *testing.T) {
			t.Parallel()
			api := testbed.NewUpstream(t, testbed.Created)
			s := testbed.Start(t, api.Config(fmt.Sprintf(
				"routes: [{name: book, match: POST /book, undo: {request: POST /cancel, headers: {Content-Type: %q}, body: %q}}]", tc.contentType, tc.body)))
			s.Call("POST", "/api/book", fmt.Sprintf(`{"name":%q}`, name), sagaIn("r")...).Is(t, http.StatusCreated, "executed")
			run, undos := s.Abort("r"), api.Seen("POST /cancel")
			switch {
			case tc.want == "":
				if len(undos) != 0 || !strings.Contains(run.Reason, "cannot escape") {
					t.Errorf("the upstream saw %+v, and the run is %+v", undos, run)
				}
			case len(undos) != 1 || undos[0].Body != tc.want || undos[0].Header.Get("Content-Type") != tc.contentType:
				t.Errorf("the upstream saw %+v, want the body %s", undos, tc.want)
			}
		})
	}
}

// upload has a JSON part with a send time, and a file.
func upload(s *testbed.Sidecar, path, title, sentAt string) testbed.Answer {
	body := fmt.Sprintf("--b\r\nContent-Disposition: form-data; name=\"meta\"\r\nContent-Type: application/json\r\n\r\n{\"title\":%q,\"sent_at\":%q}\r\n"+
		"--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.txt\"\r\n\r\ntext\r\n--b--\r\n", title, sentAt)
	return s.Call("POST", path, body, "Content-Type", "multipart/form-data; boundary=b")
}

func TestAFieldInTheJSONPartOfAnUploadCanBeIgnored(t *testing.T) {
	t.Parallel()
	for _, field := range []string{"body.meta.sent_at", "body.sent_at"} {
		api := testbed.NewUpstream(t, testbed.Created)
		s := testbed.Start(t, api.Config("routes: [{name: upload, match: POST /files, fingerprint: {ignore: ["+field+"]}}]"))
		upload(s, "/api/files", "a", "1").Is(t, http.StatusCreated, "executed")
		upload(s, "/api/files", "a", "2").Is(t, http.StatusCreated, "replayed")
		upload(s, "/api/files", "b", "2").Is(t, http.StatusCreated, "executed")
		api.Saw(t, "POST /files", "POST /files")
	}
}
