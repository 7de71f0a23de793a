package e2e

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// vendor is a sidecar with one profile, before a stand-in for its API. Cases share it, and the
// stand-in tells them apart by their tokens.
type vendor struct {
	*testbed.Sidecar
	profile  string
	accounts sync.Map
}

// startVendor serves the profile as `profile:` chooses it.
func startVendor(t *testing.T, profile string) *vendor {
	return startVendorWith(t, profile, fmt.Sprintf("upstreams: {%[1]s: {profile: %[1]s}}", profile))
}

// startHastyVendor serves the profile as `sidecar profiles` prints it, with no wait before `absent` counts.
func startHastyVendor(t *testing.T, profile string) *vendor {
	printed, err := testbed.New(t, "").Command("profiles", profile)
	if err != nil {
		t.Fatal(printed, err)
	}
	return startVendorWith(t, profile, strings.ReplaceAll(printed, "settle: 1m", "settle: 1ms"))
}

var accountToken = regexp.MustCompile(`ACCT[A-Z2-7]{26}`)

func startVendorWith(t *testing.T, profile, yaml string) *vendor {
	v := &vendor{Sidecar: testbed.New(t, yaml), profile: profile}
	standIn := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		body, _ := io.ReadAll(r.Body) // it is in memory
		seen := testbed.Seen{Line: r.Method + " " + r.RequestURI, Header: r.Header.Clone(), Body: string(body)}
		if a, ok := v.accounts.Load(accountToken.FindString(fmt.Sprint(seen))); ok {
			a.(*account).serve(w, seen)
		} else {
			t.Errorf("%s came with no credentials", seen.Line)
		}
	})
	// This takes the place of the vendor's own url, so that nothing leaves the machine.
	v.Env = []string{"SIDECAR_UPSTREAMS_" + strings.ToUpper(strings.ReplaceAll(profile, "-", "_")) + "_URL=" + standIn.URL}
	v.Serve()
	return v
}

// vendorReply is an answer of the stand-in. The zero value is a broken connection.
type vendorReply struct {
	status  int
	body    string
	headers []string
}

func says(status int, body string, headers ...string) vendorReply {
	return vendorReply{status, body, headers}
}

// account is one case's share of a vendor. Its token is also the id of its run.
type account struct {
	*vendor
	token  string
	answer func(seen []testbed.Seen) vendorReply // to the last of them

	mu   sync.Mutex
	seen []testbed.Seen
}

func (v *vendor) open(answer func(seen []testbed.Seen) vendorReply) *account {
	a := &account{vendor: v, token: "ACCT" + rand.Text(), answer: answer}
	v.accounts.Store(a.token, a)
	return a
}

// inTurn gives these replies, and then the last again.
func inTurn(replies ...vendorReply) func([]testbed.Seen) vendorReply {
	return func(seen []testbed.Seen) vendorReply { return replies[min(len(seen), len(replies))-1] }
}

func (a *account) serve(w http.ResponseWriter, seen testbed.Seen) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.seen = append(a.seen, seen)
	reply := a.answer(a.seen)
	if reply.status == 0 {
		panic(http.ErrAbortHandler)
	}
	if w.Header().Set("Content-Type", "application/json"); strings.HasPrefix(reply.body, "<") {
		w.Header().Set("Content-Type", "text/xml")
	} else if reply.body == "ok" {
		w.Header().Set("Content-Type", "text/html")
	}
	for i := 0; i < len(reply.headers); i += 2 {
		w.Header().Set(reply.headers[i], reply.headers[i+1])
	}
	w.WriteHeader(reply.status)
	_, _ = io.WriteString(w, reply.body)
}

// requests lists those whose line begins with prefix.
func (a *account) requests(prefix string) (found []testbed.Seen) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.seen {
		if strings.HasPrefix(s.Line, prefix) {
			found = append(found, s)
		}
	}
	return found
}

// post sends a call in the account's run. In its body and headers, {token} is the account's token,
// and {uuid} a new one each time.
func (a *account) post(c vendorCall, headers ...string) testbed.Answer {
	random := make([]byte, 16)
	_, _ = rand.Read(random) // it never fails
	fill := strings.NewReplacer("{token}", a.token, "{uuid}", fmt.Sprintf("%x-%x-%x-%x-%x", random[:4], random[4:6], random[6:8], random[8:10], random[10:]))
	all := map[string]string{"Sidecar-Run": a.token, "Authorization": "Bearer xoxb-{token}"}
	if a.profile == "aws" {
		all["Authorization"] = "AWS4-HMAC-SHA256 Credential={token}/20260101/eu-west-1/sqs/aws4_request, SignedHeaders=host, Signature={uuid}"
	}
	if c.body != "" && !strings.ContainsAny(c.body[:1], "{[") {
		all["Content-Type"] = "application/x-www-form-urlencoded"
	}
	for _, pairs := range [][]string{c.headers, headers} {
		for i := 0; i < len(pairs); i += 2 {
			all[pairs[i]] = pairs[i+1]
		}
	}
	var flat []string
	for name, value := range all {
		if value != "" {
			flat = append(flat, name, fill.Replace(value))
		}
	}
	return a.Call(cmp.Or(c.method, "POST"), "/"+a.profile+c.path, fill.Replace(c.body), flat...)
}

func (a *account) sent(t *testing.T, c vendorCall, want int) {
	t.Helper()
	if got := a.requests(cmp.Or(c.method, "POST") + " " + c.path); len(got) != want {
		t.Fatalf("the vendor got the call %d times, want %d: %+v", len(got), want, got)
	}
}

// eachCase runs a table's rows by their profile, which is the first word of their route.
func eachCase[Row any](t *testing.T, rows []Row, start func(*testing.T, string) *vendor, name func(Row) string, test func(*testing.T, *vendor, Row)) {
	t.Parallel()
	ran := 0
	for _, profile := range config.Profiles() {
		var own []Row
		for _, row := range rows {
			if strings.HasPrefix(name(row), profile+".") {
				own = append(own, row)
			}
		}
		if ran += len(own); own == nil {
			continue
		}
		t.Run(profile, func(t *testing.T) {
			t.Parallel()
			v := start(t, profile)
			for _, row := range own {
				t.Run(name(row), func(t *testing.T) { test(t, v, row) })
			}
		})
	}
	if ran != len(rows) {
		t.Errorf("%d rows name no profile", len(rows)-ran)
	}
}
