package e2e

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const searchRoutes = `
routes:
  - {name: payout, match: POST /payouts, approval: {when: "true"}, wait: 0s}
  - {name: charge, id: c1, match: POST /charges, undo: {request: "DELETE /charges/${response.body.id}"}}
  - {name: login, match: POST /logins, key: [request.body.pin]}
`

// searchUpstream echoes what it is sent, with the caller's credential.
func searchUpstream(t *testing.T) *testbed.Upstream {
	return testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		body, _ := io.ReadAll(r.Body)
		testbed.Reply(w, http.StatusCreated, fmt.Sprintf(`{"id":"ch_%d","caller":%q,"echo":%q}`, n, r.Header.Get("Authorization"), "got "+string(body)))
	})
}

func (a adminAPI) matches(text string) string {
	var lines []string
	for _, e := range adminOK[admin.EffectPage](a, "GET", "/v1/effects?q="+url.QueryEscape(text), "").Effects {
		lines = append(lines, fmt.Sprint(e.State, " ", e.Match.Kind, " ", e.Match.Place))
	}
	return strings.Join(lines, "; ")
}

func TestSearchFindsValuesInEveryState(t *testing.T) {
	t.Parallel()
	api := searchUpstream(t)
	s := testbed.Start(t, api.Config(searchRoutes))
	a := adminOf(t, s)
	undone := s.Call("POST", "/api/charges", `{"order":"ZQ1042","amount":90000}`, "Sidecar-Run", "first").Effect()
	s.Abort("first")
	denied := s.Call("POST", "/api/payouts?order=ZQ1042", `{"to":"ana@example.com"}`).Effect()
	adminOK[admin.EffectDetail](a, "POST", "/v1/effects/"+denied+"/deny", "")
	s.Call("POST", "/api/payouts", `<pay><order>zq1042</order></pay>`, "Content-Type", "text/xml")
	s.Call("POST", "/api/charges", `{"note":"for zq1042\u001b[2J"}`)
	for n := range 4 {
		s.Call("POST", "/api/charges", `{}`, "Sidecar-Run", fmt.Sprintf("aZQ1042b%d", n))
	}
	s.Call("POST", "/api/charges", `{"file":"`+strings.Repeat("x ", 600_000)+`"}`)

	for text, want := range map[string]string{
		"ZQ1042": strings.Repeat("done part run; ", 4) +
			"done word request.body.note; held whole request.body.pay.order; rejected whole request.query.order; undone whole request.body.order",
		"ana@example.com": "rejected whole request.body.to", "ch_1": "undone whole response.body.id", "ch_2": "undone whole undo.body.id",
	} {
		if got := a.matches(text); got != want {
			t.Errorf("%s matched %q, want %q", text, got, want)
		}
	}
	page := adminOK[admin.EffectPage](a, "GET", "/v1/effects?q=zq1042&match=whole&route=charge", "")
	if len(page.Effects) != 1 || page.Searched.Effects != 9 || page.Searched.Unread != 1 || page.Effects[0].RouteName != "charge" {
		t.Errorf("the whole values of one route are %+v, after %+v", page.Effects, page.Searched)
	}
	a.call("GET", "/v1/effects?q=x&match=some", "").IsProblem(t, http.StatusBadRequest, "bad-request")

	// The newer partial matches would fill this limit.
	out, err := s.Command("effects", "list", "--search", "ZQ1042", "--limit", "4")
	whole, partial, _ := strings.Cut(out, "Partial matches:")
	if err != nil || strings.Count(whole, " is ") != 3 || !strings.Contains(whole, undone) || !strings.Contains(whole, "amount=90000") ||
		!strings.Contains(partial, `for zq1042\x1b[2J`) || !strings.Contains(partial, "more partial matches") || !strings.Contains(partial, "too large") {
		t.Errorf("the command printed %v\n%s", err, out)
	}
	if out, _ := s.Command("effects", "list"); !strings.Contains(out, "amount=90000") || strings.Contains(out, " c1 ") {
		t.Errorf("the list is\n%s", out)
	}

	s.Crash()
	err = filepath.WalkDir(s.Dir, func(path string, _ fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); bytes.Contains(content, []byte("ana@example.com")) {
			t.Errorf("%s has a value that was searched for", path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestSearchSaysNothingOfHiddenValues(t *testing.T) {
	t.Parallel()
	s := testbed.Start(t, searchUpstream(t).Config(searchRoutes))
	a := adminOf(t, s)
	s.Call("POST", "/api/logins?api_key=query-secret-77", `{"user":"zoe","password":"zebra-staple-99","pin":"zz71","note":"card 4000 0566 5566 5556"}`,
		"Authorization", "Bearer header-secret-55").Is(t, http.StatusCreated, "executed")
	if a.matches("zoe") == "" {
		t.Fatal("a value that is shown was not found")
	}
	for _, path := range []string{"/v1/effects?q=", "/v1/search?q="} {
		nothing := a.call("GET", path+"no-such-text", "").Body
		for _, text := range []string{"zebra-staple-99", "staple", "zebr", "query-secret-77", "header-secret-55", "secret", "4000 0566 5566 5556", "0566 5566", "[hidden]", "hidden"} {
			if got := a.call("GET", path+url.QueryEscape(text), "").Body; got != nothing {
				t.Errorf("%s%s gave %s, and any other text gives %s", path, text, got, nothing)
			}
		}
	}
	if found := adminOK[admin.SearchResult](a, "GET", "/v1/search?q=zz71", ""); len(found.Effects) > 0 {
		t.Errorf("a business key that is hidden found %+v", found.Effects)
	}
	if list := a.call("GET", "/v1/effects", "").Body; strings.Contains(list, "staple") || strings.Contains(list, "secret") || strings.Contains(list, "5566 ") {
		t.Errorf("a list shows a secret: %s", list)
	}
}
