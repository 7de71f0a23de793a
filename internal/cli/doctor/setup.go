package doctor

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/autostart"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/run"
)

const (
	// probeUser keeps the doctor's own connections out of any program's call report.
	probeUser    = "doctor"
	probeTimeout = 30 * time.Second
)

func (r *report) checkConfig(from autostart.Source, s *autostart.Sidecar) {
	cfg := *from.Config
	cfg.Access = config.Access{} // an agent's shell has only its own token
	if _, err := app.Compile(&cfg); err != nil {
		r.add(failure, "%s is not valid with this shell's variables, so the sidecar may be serving an older config.\n%v", from.File, err)
		return
	}
	r.add(passed, "%s is valid.", from.File)
	if s.Mode == "observe" {
		r.add(warning, "The mode is observe: calls are counted, but none is replayed, refused or undone.")
	}
	for _, u := range cfg.Upstreams {
		routed := slices.ContainsFunc(cfg.Routes, func(route *config.Route) bool { return route.Upstream.Value == u.Name.Value })
		if !routed && u.Value.Unmatched.Value != "guard" {
			r.add(warning, "The upstream %s has no route, so none of its calls is guarded.\nAdd one, or set `unmatched: guard` on it.", u.Name.Value)
		}
	}
	for _, u := range s.Upstreams {
		if run.IsLoopback(u.Host) {
			r.add(note, "The upstream %s is on loopback, for which a Go program never uses a proxy.\nGive such a program the base URL http://%s/%[1]s.", u.Name, s.Address)
		}
	}
}

func (r *report) checkSidecar(ctx context.Context, s *autostart.Sidecar) {
	switch err := s.Probe(ctx, "readyz"); {
	case err != nil:
		r.add(failure, "The sidecar at %s cannot write its ledger, so it refuses new effects.\n%v", s.Address, err)
	case s.Log != "":
		r.add(passed, "A sidecar starts on demand, and can write its ledger.")
	default:
		r.add(passed, "The sidecar at %s is up, and can write its ledger.", s.Address)
	}
}

func (r *report) checkInterception(ctx context.Context, s *autostart.Sidecar, bundle string) {
	authority := x509.NewCertPool() // only the sidecar's CA, so that an upstream's own certificate cannot pass
	authority.AppendCertsFromPEM(s.Certificate)
	for _, u := range s.Upstreams {
		if u.Scheme != "https" {
			continue
		}
		if err := handshake(ctx, s.Client, u, authority); err != nil {
			r.add(failure, "HTTPS to %s is not intercepted with the local CA: %v.", u.Address(), err)
		} else {
			r.add(passed, "HTTPS to %s is intercepted with the local CA.", u.Address())
		}
	}
	if trusts(bundle, s.Certificate) {
		r.add(passed, "The certificate bundle for programs has the CA: %s", bundle)
	} else {
		r.add(failure, "The certificate bundle for programs lacks the CA: %s", bundle)
	}
}

// handshake opens a tunnel and completes TLS, as a client does before its first call.
func handshake(ctx context.Context, c client.Client, u client.Upstream, roots *x509.CertPool) error {
	conn, err := (&net.Dialer{Timeout: probeTimeout}).DialContext(ctx, "tcp", c.Address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(probeTimeout)) // it fails only if the next write does
	credentials := base64.StdEncoding.EncodeToString([]byte(probeUser + ":" + c.Token))
	if _, err := fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\nProxy-Authorization: Basic %s\r\n\r\n", u.Address(), credentials); err != nil {
		return err
	}
	resp, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect}) //nolint:bodyclose // its body is the tunnel
	if err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		return errors.New("the sidecar answered CONNECT with " + resp.Status)
	}
	secure := tls.Client(conn, &tls.Config{ServerName: strings.Trim(u.Host, "[]"), RootCAs: roots})
	defer func() { _ = secure.Close() }()
	if err := secure.HandshakeContext(ctx); err != nil {
		return err
	}
	// An empty line is not a request, but it shows the sidecar that its certificate was accepted.
	_, err = io.WriteString(secure, "\r\n")
	return err
}

// trusts reports whether a file of certificates has the CA's.
func trusts(file string, certificate []byte) bool {
	content, _ := os.ReadFile(file) // an unreadable file has no certificates
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(content)
	with := pool.Clone()
	return with.AppendCertsFromPEM(certificate) && with.Equal(pool)
}
