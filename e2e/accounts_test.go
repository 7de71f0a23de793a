package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// accountService keeps records for each value of one request header. A request without it is for the
// default account. Each account numbers its own records, as a service with several tenants does.
type accountService struct {
	*testbed.Upstream
	mu      sync.Mutex
	records map[string]string // the reference, by account/id
}

// newAccountService has one record in the default account. It loses its answer to a reference that begins with "lost".
func newAccountService(t *testing.T, header string) *accountService {
	service := &accountService{records: map[string]string{"/1": "theirs"}}
	service.Upstream = testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		service.mu.Lock()
		defer service.mu.Unlock()
		account, reference := r.Header.Get(header), r.URL.Query().Get("ref")
		record := account + strings.TrimPrefix(r.URL.Path, "/records")
		switch r.Method {
		case http.MethodPost:
			id := 1
			for service.records[fmt.Sprint(account, "/", id)] != "" {
				id++
			}
			service.records[fmt.Sprint(account, "/", id)] = reference
			if strings.HasPrefix(reference, "lost") && id == 1 {
				testbed.Drop(w, r, n)
			}
			testbed.Reply(w, http.StatusCreated, fmt.Sprintf(`{"id":%d}`, id))
		case http.MethodGet:
			if service.records[account+"/1"] != reference {
				testbed.Reply(w, http.StatusNotFound, `{}`)
				return
			}
			testbed.Reply(w, http.StatusOK, `{"id":1}`)
		default:
			if service.records[record] == "" {
				w.WriteHeader(http.StatusNotFound)
			}
			delete(service.records, record)
		}
	})
	return service
}

func (a *accountService) has(t *testing.T, records ...string) {
	t.Helper()
	a.mu.Lock()
	defer a.mu.Unlock()
	if got := slices.Sorted(maps.Keys(a.records)); !slices.Equal(got, records) {
		t.Errorf("the service has the records %q, want %q", got, records)
	}
}

const accountRoutes = `
routes:
  - name: record
    match: POST /records
    lookup: {request: "GET /records?ref=${request.query.ref}", found: lookup.status == 200, absent: lookup.status == 404, settle: 1ms}
    undo: {request: "DELETE /records/${response.body.id}"}
`

// Among them are targets, credentials, and context whose name says nothing.
var accountHeaders = []string{"X-Org-Id", "Xero-Tenant-Id", "OpenAI-Project", "Private-Token", "X-Shopify-Access-Token", "X-Silo"}

func TestAnUndoGoesToTheAccountOfItsCall(t *testing.T) {
	t.Parallel()
	for _, header := range accountHeaders {
		t.Run(header, func(t *testing.T) {
			t.Parallel()
			service := newAccountService(t, header)
			s := testbed.Start(t, service.Config(accountRoutes))
			s.Call("POST", "/api/records?ref=ours", `{}`, sagaIn("r", header, "b")...).Is(t, http.StatusCreated, "executed")
			service.has(t, "/1", "b/1")
			s.Crash()
			sagaIs(t, s.Abort("r"), "undone: undone")
			service.has(t, "/1")
		})
	}
}

func TestALookupAsksTheAccountOfItsCall(t *testing.T) {
	t.Parallel()
	for _, header := range accountHeaders {
		t.Run(header, func(t *testing.T) {
			t.Parallel()
			service := newAccountService(t, header)
			s := testbed.Start(t, service.Config(accountRoutes))
			s.Call("POST", "/api/records?ref=lost", `{}`, header, "b").IsProblem(t, http.StatusBadGateway, "outcome-unknown")
			s.Call("POST", "/api/records?ref=lost", `{}`, header, "b").Is(t, http.StatusOK, "recovered")
			service.has(t, "/1", "b/1")
		})
	}
}

func TestAnUndoGoesToTheAccountInItsCallsQuery(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(`
routes:
  - {name: plain, match: POST /a, undo: {request: DELETE /a}}
  - {name: own, match: POST /b, undo: {request: "DELETE /b?realmId=fixed"}}
`))
	for _, target := range []string{"/api/a?organization_id=acme&notify=1", "/api/b?realmId=7"} {
		s.Call("POST", target, `{}`, sagaIn("r")...).Is(t, http.StatusCreated, "executed")
	}
	sagaIs(t, s.Abort("r"), "undone: undone undone")
	api.Saw(t, "POST /a?organization_id=acme&notify=1", "POST /b?realmId=7", "DELETE /b?realmId=fixed", "DELETE /a?organization_id=acme")
}

func TestARetryWithTheCookieThatItsFirstAnswerSetIsReplayed(t *testing.T) {
	t.Parallel()
	for _, tenant := range []string{"strict", "credentials"} {
		api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
			w.Header().Set("Set-Cookie", fmt.Sprintf("JSESSIONID=s%d; Path=/; HttpOnly", n))
			if r.URL.RawQuery == "busy" && !strings.Contains(r.Header.Get("Cookie"), "JSESSIONID") {
				testbed.Reply(w, http.StatusTooManyRequests, `{}`)
				return
			}
			testbed.Created(w, r, n)
		})
		s := testbed.Start(t, api.Config("    tenant: "+tenant+"\nroutes: [{name: order, match: POST /orders}]"))
		send := func(cookies string) testbed.Answer {
			return s.Call("POST", "/api/orders", `{}`, "X-Api-Key", "k", "Cookie", cookies)
		}
		send("user=ada").Is(t, http.StatusCreated, "executed")
		send("user=ada; JSESSIONID=s1").Is(t, http.StatusCreated, "replayed")
		send("user=ada").Is(t, http.StatusCreated, "replayed")
		api.Saw(t, "POST /orders")
		s.Call("POST", "/api/orders?busy", `{}`).Is(t, http.StatusTooManyRequests, "rejected")
		for _, outcome := range []string{"executed", "replayed"} {
			s.Call("POST", "/api/orders?busy", `{}`, "Cookie", "JSESSIONID=s2").Is(t, http.StatusCreated, outcome)
		}
		if other := send("user=bob; JSESSIONID=s1"); other.Outcome() == "replayed" {
			t.Errorf("under tenant: %s, another user got %s", tenant, other.Body)
		}
	}
}

func TestARefusalDoesNotEchoWhatMayBeAnotherUsersCredential(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config("routes: [{name: order, match: POST /orders}]"))
	first := s.Call("POST", "/api/orders", `{}`, "X-Badge", "ada-00D123456").Is(t, http.StatusCreated, "executed")
	isPossibleDuplicate(t, s.Call("POST", "/api/orders", `{}`, "X-Badge", "bob"), first, `header.x-badge "[hidden]" "bob"`)
}

func TestTheSidecarsOwnRequestsLeaveOutWhatDescribesOnlyTheCall(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(`
routes:
  - {name: edit, match: PATCH /file, before: GET /file, undo: {read: GET /file, request: DELETE /file}}
`))
	carried := []string{"X-Account", "a", "Api-Version", "7", "Accept", "application/vnd.files+json", "X-Auth-Token", "t", "Cookie", "s=1"}
	single := []string{
		"If-Match", `"1"`, "Content-Range", "bytes 0-1/2", "Upload-Offset", "0", "X-HTTP-Method-Override", "PUT", "X-Amz-Target", "Files.Edit", "SOAPAction", "edit",
		"Content-Type", "text/plain", "Content-Language", "en", "Prefer", "respond-async", "X-Idempotency-Key", "k", "X-Request-Id", "1", "X-CSRF-Token", "c",
	}
	s.Call("PATCH", "/api/file?access_token=secret&page=2", "ab", sagaIn("r", slices.Concat(carried, single, []string{"Idempotency-Key", "mine"})...)...).Is(t, http.StatusCreated, "executed")
	sagaIs(t, s.Abort("r"), "undone: undone")
	api.Saw(t, "GET /file?access_token=secret", "PATCH /file?access_token=secret&page=2", "GET /file?access_token=secret", "DELETE /file?access_token=secret")
	for _, own := range slices.Concat(api.Seen("GET"), api.Seen("DELETE")) {
		undoWantHeaders(t, own, carried...)
		for pair := range slices.Chunk(single, 2) {
			undoWantHeaders(t, own, pair[0], "")
		}
		if own.Header.Get("Idempotency-Key") == "mine" {
			t.Errorf("%s has the call's key", own.Line)
		}
	}
}

func TestCallsForDifferentTargetsAreDifferentEffects(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(`
routes:
  - {name: business, match: "POST /business/{case}", key: [request.params.case]}
  - {name: plain, match: "POST /{key}/{case}"}
`))
	for _, header := range []string{"Xero-Tenant-Id", "Dropbox-API-Arg", "X-Scope-OrgID", "X-Workspace", "X-Shopify-Shop-Domain", "Upload-Offset", "X-Amz-Target"} {
		for _, key := range []string{"derived", "caller", "business"} {
			path := "/" + key + "/" + header
			send := func(more ...string) testbed.Answer {
				if key == "caller" {
					more = append(more, "Idempotency-Key", header)
				}
				return s.Call("POST", "/api"+path, `{}`, append(more, "Authorization", "Bearer one")...)
			}
			for _, target := range [][]string{{header, "A"}, {header, "B"}, nil} {
				first := send(target...).Is(t, http.StatusCreated, "executed")
				if again := send(target...).Is(t, http.StatusCreated, "replayed"); again.Body != first.Body {
					t.Errorf("the retry for %q got %s, want %s", target, again.Body, first.Body)
				}
			}
			if sent := len(api.Seen("POST " + path)); sent != 3 {
				t.Errorf("%s was sent %d times, want 3", path, sent)
			}
		}
	}
}

type refusalBody struct {
	Detail, Effect string
	Differences    []struct{ Place, Was, Now string }
}

// isPossibleDuplicate wants a refusal that names the first call's effect, and one difference.
func isPossibleDuplicate(t *testing.T, a, first testbed.Answer, difference string) (body refusalBody) {
	t.Helper()
	refusalIs(t, a.IsProblem(t, http.StatusConflict, "possible-duplicate"), "refused", false)
	a.Decode(t, &body)
	if body.Effect != first.Effect() || fmt.Sprint(body.Differences) != "[{"+difference+"}]" {
		t.Errorf("got %s, want the effect %s and the difference %s", a.Body, first.Effect(), difference)
	}
	return body
}

func TestACallThatDiffersOnlyInItsContextIsRefusedUntilTheConfigSaysWhatThatMeans(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	config := func(settings string) string {
		return api.Config("routes: [{name: edit, match: 'PATCH /{thing}', fingerprint: {" + settings + "}}]")
	}
	s := testbed.Start(t, config(""))
	first := s.Call("PATCH", "/api/a", `{"n":1}`, "If-Match", "1").Is(t, http.StatusCreated, "executed")
	refusal := isPossibleDuplicate(t, s.Call("PATCH", "/api/a", `{"n":1}`, "If-Match", "2"), first, `header.if-match "1" "2"`)
	for _, words := range []string{"`header.if-match` to `fingerprint.ignore`", "`if-match` to `fingerprint.headers`"} {
		if !strings.Contains(refusal.Detail, words) {
			t.Errorf("%q does not say %s", refusal.Detail, words)
		}
	}
	second := s.Call("PATCH", "/api/b", `{}`).Is(t, http.StatusCreated, "executed")
	isPossibleDuplicate(t, s.Call("PATCH", "/api/b", `{}`, "X-Mood", "calm"), second, `header.x-mood  "calm"`)
	testbed.Eventually(t, "the refusal is in the effect's history", func() bool {
		return strings.Contains(adminOf(t, s).call("GET", "/v1/effects/"+second.Effect(), "").Body, `"place":"header.x-mood"`)
	})

	s.Reload(config("ignore: [header.X-Mood]"))
	s.Call("PATCH", "/api/b", `{}`, "X-Mood", "calm").Is(t, http.StatusCreated, "replayed")
	s.Reload(config("headers: [If-Match]"))
	s.Call("PATCH", "/api/a", `{"n":1}`, "If-Match", "2").Is(t, http.StatusCreated, "executed")
	api.Saw(t, "PATCH /a", "PATCH /b", "PATCH /a")
}

func TestOtherContextIsNoObstacleWhereNoDuplicateCanComeOfIt(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"PATCH /stale": {sagaSays(412, `{}`), testbed.Created}, "PUT /lost": {testbed.Drop, testbed.Created}})
	s := testbed.Start(t, api.Config("routes: [{name: edit, match: '* /{thing}', replay_rejections: true}]"))
	s.Call("PATCH", "/api/keyed", `{}`, "Idempotency-Key", "k", "X-Mood", "calm").Is(t, http.StatusCreated, "executed")
	s.Call("PATCH", "/api/keyed", `{}`, "Idempotency-Key", "k", "X-Mood", "tense").Is(t, http.StatusCreated, "replayed")

	s.Call("PATCH", "/api/stale", `{}`, "If-Match", "1").Is(t, http.StatusPreconditionFailed, "rejected")
	s.Call("PATCH", "/api/stale", `{}`, "If-Match", "1").Is(t, http.StatusPreconditionFailed, "replayed")
	s.Call("PATCH", "/api/stale", `{}`, "If-Match", "2").Is(t, http.StatusCreated, "executed")

	lost := s.Call("PUT", "/api/lost", `{}`, "If-Match", "1").IsProblem(t, http.StatusBadGateway, "outcome-unknown")
	if again := s.Call("PUT", "/api/lost", `{}`, "If-Match", "2").Is(t, http.StatusCreated, "executed"); again.Effect() != lost.Effect() {
		t.Error("the PUT that was sent again did not settle the first")
	}
	api.Saw(t, "PATCH /keyed", "PATCH /stale", "PATCH /stale", "PUT /lost", "PUT /lost")
	undoWantHeaders(t, api.Seen("PUT")[1], "If-Match", "2")
}

func TestARetryWithOtherNoiseIsReplayed(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config("routes: [{name: order, match: POST /orders}]"))
	send := func(try string) testbed.Answer {
		var headers []string
		for name := range strings.FieldsSeq(`User-Agent Accept-Encoding X-Forwarded-For Via baggage tracestate sentry-trace X-B3-TraceId x-datadog-parent-id
			X-Amzn-Trace-Id X-Request-Id X-Correlation-ID x-ms-client-request-id amz-sdk-invocation-id amz-sdk-request X-Amz-Date Date X-Retry-Count
			X-Stainless-Retry-Count X-Stripe-Client-Telemetry X-CSRF-Token X-Nonce X-Hub-Signature-256 X-Client-Version`) {
			headers = append(headers, name, try)
		}
		return s.Call("POST", "/api/orders", `{}`, append(headers, "Cookie", "AWSALB="+try)...)
	}
	send("1").Is(t, http.StatusCreated, "executed")
	send("2").Is(t, http.StatusCreated, "replayed")
	s.Call("POST", "/api/orders", `{}`, "Accept", "*/*").Is(t, http.StatusCreated, "replayed")
	api.Saw(t, "POST /orders")
}

func TestEachRecordedReadGetsItsOwnAnswer(t *testing.T) {
	t.Parallel()
	const routes = "routes: [{name: file, match: GET /file, read: true}]"
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		_, _ = fmt.Fprint(w, r.Header.Get("Range"), r.Header.Get("Accept"), r.Header.Get("Accept-Language"))
	})
	reads := [][]string{{"Range", "bytes=0-4"}, {"Range", "bytes=5-9"}, {"Accept", "text/csv"}, {"Accept", "text/html"}, {"Accept-Language", "de"}}
	readAll := func(s *testbed.Sidecar, outcome string) {
		t.Helper()
		for _, header := range reads {
			if got := s.Call("GET", "/api/file", "", sagaIn("r", header...)...).Is(t, http.StatusOK, outcome); got.Body != header[1] {
				t.Errorf("the read with %q got %q", header, got.Body)
			}
		}
		slices.Reverse(reads)
	}
	s := testbed.Start(t, api.Config(routes))
	readAll(s, "executed")
	played := tapePlaying(t, api.Config(routes), []byte(tapeExported(t, s, "r")))
	played.Serve()
	readAll(played, "replayed")
	if miss := played.Call("GET", "/api/file", "", "Range", "bytes=10-14").IsProblem(t, http.StatusUnprocessableEntity, "not-on-tape"); !strings.Contains(miss.Body, "bytes=10-14") {
		t.Errorf("%s does not name the range", miss.Body)
	}
	readAll(s, "replayed")
	if sent := len(api.Seen("")); sent != len(reads) {
		t.Errorf("the upstream saw %d reads, want %d", sent, len(reads))
	}
}

func TestAnApprovalCoversTheTargetsAndTheContext(t *testing.T) {
	t.Parallel()
	for _, header := range []string{"X-Account", "Stripe-Account", "X-Mode"} {
		for _, key := range [][]string{nil, {"Idempotency-Key", "k"}} {
			t.Run(fmt.Sprint(header, key), func(t *testing.T) {
				t.Parallel()
				api, s := approvalStart(t, sagaScript{"POST": {sagaSays(429, `{}`), testbed.Created}}, "wait: 1ms, approval: true")
				send := func(value string) testbed.Answer { return approvalCall(s, append([]string{header, value}, key...)...) }
				approved := approvalHeld(t, send("sandbox"))
				approvalJudge(t, s, approved, "approve")
				if approvalHeld(t, send("live")) == approved {
					t.Error("the other request was taken for the approved one")
				}
				// An approval outlasts a rejected send, and still covers only its own request.
				send("sandbox").Is(t, http.StatusTooManyRequests, "rejected")
				approvalHeld(t, send("live"))
				for _, sent := range api.Seen("") {
					undoWantHeaders(t, sent, header, "sandbox")
				}
			})
		}
	}
}

func TestAnApprovedCallIsSentAgainOnlyAsItWasApproved(t *testing.T) {
	t.Parallel()
	api, s := approvalStart(t, sagaScript{"POST": {testbed.Drop, testbed.Created}}, "wait: 1ms, approval: true, on_unknown: retry")
	send := func(mode string) testbed.Answer { return approvalCall(s, "Idempotency-Key", "k", "X-Mode", mode) }
	approvalJudge(t, s, approvalHeld(t, send("sandbox")), "approve")
	send("sandbox").IsProblem(t, http.StatusBadGateway, "outcome-unknown")
	send("live").Is(t, http.StatusCreated, "replayed")
	api.Saw(t, "POST /coupons", "POST /coupons")
	undoWantHeaders(t, api.Seen("")[1], "X-Mode", "sandbox")
}

func TestAnotherUserIsNotToldWhyACallWasDenied(t *testing.T) {
	t.Parallel()
	api, s := approvalStart(t, nil, "wait: 1ms, approval: true")
	id := approvalHeld(t, approvalCall(s, "Authorization", "Bearer ada"))
	approvalJudge(t, s, id, "deny")
	own := approvalCall(s, "Authorization", "Bearer ada").IsProblem(t, http.StatusForbidden, "approval-denied")
	other := approvalCall(s, "Authorization", "Bearer bob").IsProblem(t, http.StatusForbidden, "approval-denied")
	if !strings.Contains(own.Body, "as agreed") || strings.Contains(other.Body, "as agreed") || strings.Contains(other.Body+other.Effect(), id) {
		t.Errorf("the first user got %s, and the second %s", own.Body, other.Body)
	}
	api.Saw(t)
}
