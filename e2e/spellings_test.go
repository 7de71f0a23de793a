package e2e

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const spellingRoutes = `routes:
  - {name: thing, match: POST /things, require: "!has(request.body.forbidden)"}
  - {name: pay, match: "POST /things/{id}/pay.json"}
  - {name: remove, match: "DELETE /things/{id}", require: "request.params.id != 'kept'"}
`

func spellingPort(api *testbed.Upstream) string { return api.URL[strings.LastIndex(api.URL, ":"):] }

func spellingPost(t *testing.T, s *testbed.Sidecar, target, body string, headers ...string) testbed.Answer {
	t.Helper()
	return testbed.Send(t.Context(), &url.URL{Scheme: "http", Host: s.Listen}, "POST", target, body, headers...)
}

func TestEveryNameOfLoopbackMeetsTheSameEffect(t *testing.T) {
	t.Parallel()
	for _, configured := range []string{"127.0.0.1", "localhost"} {
		api := testbed.NewUpstream(t, testbed.Created)
		port := spellingPort(api)
		s := testbed.Start(t, "upstreams: {api: {url: 'http://"+configured+port+"/v1'}}\n"+spellingRoutes)
		spellingPost(t, s, "http://127.1"+port+"/v1/things", `{}`).Is(t, http.StatusCreated, "executed")
		for _, host := range []string{"localhost", "LocalHost.", "127.0.0.1", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0", "0x7f.1", "2130706433"} {
			host += port
			spellingPost(t, s, "http://"+host+"/v1/things", `{}`).Is(t, http.StatusCreated, "replayed")
			connectPost(connectTo(t, s, host), "/v1/things", host).Is(t, http.StatusCreated, "replayed")
			if a := spellingPost(t, s, "http://"+host+"/v1/things", `{"forbidden":1}`); a.Code() != "requirement-failed" {
				t.Errorf("%s got %+v", host, a)
			}
			if r := explainJSON(t, s, "POST", "http://"+host+"/v1/things", "-H", "Content-Type: application/json", "-d", `{}`); r.Decision != "replayed" {
				t.Errorf("%s is explained as %+v", host, r)
			}
		}
		api.Saw(t, "POST /v1/things")
		if host := api.Seen("")[0].Header.Get("Host"); host != "127.1"+port {
			t.Errorf("Host, which may be signed, became %s", host)
		}
	}
}

func TestUpstreamsThatAreConfiguredApartStayApart(t *testing.T) {
	t.Parallel()
	first, second := testbed.NewUpstream(t, testbed.Created), testbed.NewUpstream(t, testbed.Created)
	named := "http://localhost" + spellingPort(first)
	s := testbed.Start(t, `upstreams:
  first: {url: '`+first.URL+`/v1', unmatched: guard}
  upper: {url: '`+first.URL+`/V1', unmatched: guard}
  second: {url: '`+named+`/v1', dial: '127.0.0.1`+spellingPort(second)+`', unmatched: guard}
routes:
  - {name: lower, upstream: first, match: POST /things}
  - {name: capital, upstream: first, match: POST /Things}
`)
	for _, outcome := range []string{"executed", "replayed"} {
		for _, target := range []string{first.URL + "/v1/things", first.URL + "/v1/Things", first.URL + "/V1/things", named + "/v1/things"} {
			spellingPost(t, s, target, `{}`).Is(t, http.StatusCreated, outcome)
		}
	}
	spellingPost(t, s, "http://127.1"+spellingPort(first)+"/v1/things", `{}`).IsProblem(t, http.StatusBadRequest, "bad-request")
	for _, host := range []string{"127.0.0.2", "shop.localhost"} {
		if r := explainJSON(t, s, "POST", "http://"+host+spellingPort(first)+"/v1/things"); r.Decision != "passed" {
			t.Errorf("%s is explained as %+v", host, r)
		}
	}
	first.Saw(t, "POST /v1/things", "POST /v1/Things", "POST /V1/things")
	second.Saw(t, "POST /v1/things")
}

func TestAPathThatOnlySomeServersTakeForARoutesIsRefused(t *testing.T) {
	t.Parallel()
	for _, unmatched := range []string{"pass", "guard"} {
		api := testbed.NewUpstream(t, testbed.Created)
		s := testbed.Start(t, "upstreams: {api: {url: '"+api.URL+"/v1', unmatched: "+unmatched+"}}\n"+spellingRoutes)
		spellingPost(t, s, api.URL+"/v1/things", `{}`).Is(t, http.StatusCreated, "executed")
		for _, path := range []string{"/Things", "/%54HINGS/", "/things;jsessionid=1", "/things%3Bx", "/things/a/Pay.JSON", "/things;v/a/pay.json"} {
			s.Call("POST", "/api"+path, `{}`).IsProblem(t, http.StatusBadRequest, "bad-request")
			spellingPost(t, s, api.URL+"/v1"+path, `{}`).IsProblem(t, http.StatusBadRequest, "bad-request")
		}
		for _, path := range []string{"/V1/things", "/v1;x/things", "/x/..;/v1/things"} {
			spellingPost(t, s, api.URL+path, `{}`).IsProblem(t, http.StatusBadRequest, "bad-request")
		}
		if r := explainJSON(t, s, "POST", "/api/Things"); r.Code != "bad-request" || !strings.Contains(r.Reason, "POST /things") {
			t.Errorf("it is explained as %+v", r)
		}
		for _, id := range []string{"a", "A", "a;b"} {
			s.Call("POST", "/api/things/"+id+"/pay.json", `{}`).Is(t, http.StatusCreated, "executed")
		}
		s.Call("GET", "/api/Things", "").Is(t, http.StatusCreated, "")
		api.Saw(t, "POST /v1/things", "POST /v1/things/a/pay.json", "POST /v1/things/A/pay.json", "POST /v1/things/a;b/pay.json", "GET /v1/Things")
	}
}

func TestAPlainCallToAnHTTPSUpstreamIsGuardedAndSentOverTLS(t *testing.T) {
	t.Parallel()
	s, api := connectStart(t, "")
	spellingPost(t, s, "http://"+connectHost+"/orders", `{}`).Is(t, http.StatusCreated, "executed")
	s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusCreated, "replayed")
	spellingPost(t, s, "http://"+connectHost+":443/orders", `{}`).Is(t, http.StatusCreated, "replayed")
	connectPost(connectTo(t, s, connectHost+":80"), "/orders", connectHost).Is(t, http.StatusCreated, "replayed")
	www := "www." + connectHost
	connectPost(connectTLS(t, s, connectTo(t, s, www+":443"), www), "/orders", www).IsProblem(t, http.StatusBadRequest, "bad-request")
	api.Saw(t, "POST /orders")
}

func TestAnHTTPSCallToAPlainUpstreamIsRefused(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, "upstreams: {api: {url: 'http://"+connectHost+"', dial: '127.0.0.1"+spellingPort(api)+"'}}\n"+spellingRoutes)
	secure := connectTLS(t, s, connectTo(t, s, connectHost+":443"), connectHost)
	if a := connectPost(secure, "/things", connectHost).IsProblem(t, http.StatusBadRequest, "bad-request"); !strings.Contains(a.Body, "http://"+connectHost) {
		t.Errorf("the refusal does not name the upstream's URL: %s", a.Body)
	}
	api.Saw(t)
}

func TestAMethodOverrideTakesNoCallPastItsRoute(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config("limits: {request_body: 64KiB}\n"+spellingRoutes+"  - {name: edit, match: 'PUT /notes/{id}'}\n  - {name: form, match: 'POST /notes/{id}'}\n"))
	const form, upload = "application/x-www-form-urlencoded", "--b\r\nContent-Disposition: form-data; name=\"_method\"\r\n\r\nDELETE\r\n--b--\r\n"
	for _, a := range []testbed.Answer{
		s.Call("POST", "/api/things/kept", "", "X-HTTP-Method-Override", "DELETE"),
		s.Call("GET", "/api/things/kept", "", "X-HTTP-Method", "delete"),
		s.Call("PUT", "/api/things", `{"forbidden":1}`, "X-Method-Override", "POST"),
		s.Call("POST", "/api/things/kept?_method=DELETE", ""),
		s.Call("POST", "/api/things/kept", "a=1&_method=delete", "Content-Type", form),
		s.Call("POST", "/api/things/kept", `{"_method":"DELETE"}`),
		s.Call("POST", "/api/things/kept", upload, "Content-Type", "multipart/form-data; boundary=b"),
	} {
		a.IsProblem(t, http.StatusBadRequest, "bad-request")
	}
	api.Saw(t)

	large := "a=" + strings.Repeat("x", 100<<10)
	s.Call("POST", "/api/things/kept", "_method=GET", "Content-Type", form).Is(t, http.StatusCreated, "")
	s.Call("POST", "/api/things/kept", large, "Content-Type", form).Is(t, http.StatusCreated, "")
	rawSend(t, s, "POST /api/things/kept HTTP/1.1\r\nHost: localhost\r\nContent-Type: "+form+"\r\nTransfer-Encoding: chunked\r\n\r\n19002\r\n"+large+"\r\n0\r\n\r\n").Is(t, http.StatusCreated, "")
	for _, outcome := range []string{"executed", "replayed"} {
		s.Call("POST", "/api/notes/1", "_method=PUT", "Content-Type", form).Is(t, http.StatusCreated, outcome)
	}
	seen := api.Seen("")
	if len(seen) != 4 || seen[0].Body != "_method=GET" || seen[1].Body != large || seen[2].Body != large {
		t.Errorf("the upstream got %d requests, or a changed body", len(seen))
	}
}

func TestATunnelEndsWhenItsHostBecomesAnUpstream(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	front := testbed.NewFront(t, api, "127.0.0.1")
	host, _, _ := net.SplitHostPort(front.Address)
	const other = "upstreams:\n  other: {url: 'http://other.test'}\n"
	s := testbed.Start(t, other)
	tunnel := tls.Client(connectTo(t, s, front.Address), connectTrusting(t, front.Root, host))
	s.Reload(other + "  more: {url: 'http://more.test'}\n")
	connectPost(tunnel, "/before", front.Address).Is(t, http.StatusCreated, "")

	s.Reload(front.Config(front.Address, spellingRoutes))
	if a := connectPost(tunnel, "/things", front.Address); a.Err == nil {
		t.Fatalf("the old tunnel carried a call: %+v", a)
	}
	connectPost(connectTLS(t, s, connectTo(t, s, front.Address), host), "/things", front.Address).Is(t, http.StatusCreated, "executed")
	api.Saw(t, "POST /before", "POST /things")
}
