package e2e

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// pagesStart serves an upstream under the name shop.test, with an address of its own too.
func pagesStart(t *testing.T, env ...string) (*testbed.Upstream, *testbed.Sidecar) {
	t.Helper()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.New(t, fmt.Sprintf("upstreams:\n  api: {url: 'http://shop.test', dial: %q, listen: '127.0.0.1:0'}\n%s", strings.TrimPrefix(api.URL, "http://"), outcomesRoute))
	s.Env = env
	s.Serve()
	return api, s
}

// pagesSend sends a request with any Host to an address. A POST has the text/plain body of a cross-site form.
func pagesSend(t *testing.T, address, line, host string, headers ...string) testbed.Answer {
	t.Helper()
	body := ""
	if strings.HasPrefix(line, "POST") {
		body = `{"item":"tea"}`
	}
	head := append([]string{line + " HTTP/1.1", "Host: " + host, "Content-Type: text/plain", fmt.Sprint("Content-Length: ", len(body))}, headers...)
	conn := connectAt(t, address)
	rawWrite(t, conn, strings.Join(head, "\r\n")+"\r\n\r\n"+body)
	return rawRead(bufio.NewReader(conn))
}

func TestAWebPageElsewhereCannotUseABaseURL(t *testing.T) {
	t.Parallel()
	api, s := pagesStart(t)
	_, port, _ := net.SplitHostPort(s.Listen)
	for _, header := range []string{
		"Origin: https://page.example", "Origin: null", "Origin: http://localhost.page.example", "Origin: http://127.0.0.1.page.example",
		"Origin: http://192.168.1.7", "Origin: chrome-extension://localhost", "Origin: ", "Sec-Fetch-Site: cross-site",
		"Origin: https://page.example\r\nSec-Fetch-Site: same-origin", "Origin: https://page.example\r\nExpect: 100-continue",
	} {
		for _, way := range [][3]string{
			{s.Listen, "POST /api/orders", s.Listen},
			{s.Listen, "GET /api/orders", s.Listen},
			{s.Listen, "POST /orders", "shop.test:" + port},
			{s.Listen, "POST http://" + s.Listen + "/api/orders", s.Listen},
			{s.Listen, "GET /_sidecar/upstreams", s.Listen},
			{s.Listens["api"], "POST /orders", s.Listens["api"]},
		} {
			if answer := pagesSend(t, way[0], way[1], way[2], header); answer.Status != http.StatusUnauthorized || answer.Code() != "unauthorized" {
				t.Errorf("%s with %q got %d %s", way[1], header, answer.Status, answer.Body)
			}
		}
	}
	api.Saw(t)
}

func TestAReboundHostGetsNoStoredAnswer(t *testing.T) {
	t.Parallel()
	api, s := pagesStart(t)
	pagesSend(t, s.Listen, "POST /api/orders", s.Listen).Is(t, http.StatusCreated, "executed")
	for _, host := range []string{"rebound.example:8787", "rebound.example", "localhost.rebound.example", "shop.test.rebound.example", "0.0.0.0:8787"} {
		for _, line := range []string{"POST /api/orders", "GET /api/orders", "GET /nowhere", "GET /_sidecar/runs/r", "GET /_sidecar/upstreams"} {
			pagesSend(t, s.Listen, line, host).IsProblem(t, http.StatusUnauthorized, "unauthorized")
		}
		pagesSend(t, s.Listens["api"], "POST /orders", host).IsProblem(t, http.StatusUnauthorized, "unauthorized")
		pagesSend(t, s.Listen, "GET /_sidecar/healthz", host).Is(t, http.StatusOK, "")
		pagesSend(t, s.Listen, "GET /_sidecar/readyz", host).Is(t, http.StatusOK, "")
	}
	api.Saw(t, "POST /orders")
}

func TestProgramsAndLocalPagesStillUseABaseURL(t *testing.T) {
	t.Parallel()
	api, s := pagesStart(t)
	calls := 0
	sent := func(address, line, host string, headers ...string) {
		t.Helper()
		calls++
		pagesSend(t, address, line, host, append(headers, fmt.Sprint("Idempotency-Key: ", calls))...).Is(t, http.StatusCreated, "executed")
	}
	for _, host := range []string{"LOCALHOST:8787", "app.localhost", "127.0.0.2:1", "[::1]:8787", "host.docker.internal:8787", "shop.test:8787"} {
		sent(s.Listen, "POST /api/orders", host)
		sent(s.Listens["api"], "POST /orders", host)
	}
	for _, header := range []string{
		"Sec-Fetch-Mode: cors", "Sec-Fetch-Site: none", "Sec-Fetch-Site: same-site", "Origin: http://[::1]:3000",
		"Origin: http://localhost:3000\r\nSec-Fetch-Site: cross-site",
	} {
		sent(s.Listen, "POST /api/orders", s.Listen, header)
	}
	// A browser that an agent drives may use the forward proxy, or be redirected by the network.
	sent(s.Listen, "POST http://shop.test/orders", "shop.test", "Origin: https://page.example")
	sent(s.Listen, "POST /orders", "shop.test", "Origin: https://page.example")
	api.Saw(t, slices.Repeat([]string{"POST /orders"}, calls)...)
}

func TestTheProxyTokenAdmitsAnyHostAndOrigin(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef0123456789abcdef"
	api, s := pagesStart(t, "SIDECAR_PROXY_TOKEN="+token)
	pagesSend(t, s.Listen, "POST /api/orders", "sidecar.internal:8787", "Origin: https://page.example", "Sidecar-Token: "+token).Is(t, http.StatusCreated, "executed")
	api.Saw(t, "POST /orders")
}

func TestAReboundHostCannotReadTheMetrics(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef0123456789abcdef"
	_, s := pagesStart(t, "SIDECAR_ADMIN_TOKEN="+token)
	for _, path := range []string{"/metrics", "/v1/effects"} {
		pagesSend(t, s.Admin, "GET "+path, "rebound.example:8788").IsProblem(t, http.StatusUnauthorized, "unauthorized")
		pagesSend(t, s.Admin, "GET "+path, "admin.internal", "Authorization: Bearer "+token).Is(t, http.StatusOK, "")
	}
	for _, host := range []string{s.Admin, "localhost:8788", "10.0.0.7:8788", "host.docker.internal:8788"} {
		pagesSend(t, s.Admin, "GET /metrics", host).Is(t, http.StatusOK, "")
	}
}
