package bench

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"
)

const batchPath = "/batch"

// upstream counts every order as an effect, and does not deduplicate. It listens with and without TLS.
type upstream struct {
	addr, secureAddr string
	certificate      certificate
	batch            string
	counter          effectCounter
	// travel is set while the saga runs.
	travel atomic.Pointer[travel]
	server fasthttp.Server
}

func startUpstream(addr, batch, dir string) (*upstream, error) {
	cert, err := newCertificate(dir)
	if err != nil {
		return nil, err
	}
	plain, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("the bench's upstream cannot listen; choose another address with --upstream: %w", err)
	}
	secure, err := tls.Listen("tcp", "127.0.0.1:0", cert.config)
	if err != nil {
		return nil, errors.Join(err, plain.Close())
	}
	u := &upstream{addr: plain.Addr().String(), secureAddr: secure.Addr().String(), certificate: cert, batch: batch}
	u.server.Handler, u.server.Logger, u.server.MaxRequestBodySize = u.serve, discardLogger{}, 10*maxBody
	for _, l := range []net.Listener{plain, secure} {
		go func() { _ = u.server.Serve(l) }() // a failure shows in the calls
	}
	return u, nil
}

func (u *upstream) stop() { _ = u.server.Shutdown() }

func (u *upstream) url(secure bool) string {
	if secure {
		return "https://" + u.secureAddr
	}
	return "http://" + u.addr
}

func (u *upstream) serve(ctx *fasthttp.RequestCtx) {
	key, isOrder := keyOf(ctx.PostBody())
	switch travel := u.travel.Load(); {
	case isOrder && u.counter.recordEffect(key):
		ctx.SetStatusCode(http.StatusCreated)
		ctx.SetContentType("application/json")
		ctx.SetBody(ctx.PostBody())
	case string(ctx.Path()) == batchPath:
		ctx.SetBodyString(u.batch)
	case travel != nil:
		travel.serve(ctx)
	default:
		ctx.Error("this is not one of the bench's orders", http.StatusBadRequest)
	}
}

// discardLogger drops fasthttp's reports of broken connections, which every kill -9 causes.
type discardLogger struct{}

func (discardLogger) Printf(string, ...any) {}

// certificate is for 127.0.0.1, and is its own issuer. The upstream and the peers serve it.
type certificate struct {
	file, keyFile string
	config        *tls.Config
}

func newCertificate(dir string) (certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return certificate{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "sidecar bench"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(longTTL),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return certificate{}, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	c := certificate{
		file: filepath.Join(dir, "upstream.pem"), keyFile: filepath.Join(dir, "upstream-key.pem"),
		config: &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}},
	}
	return c, errors.Join(err,
		os.WriteFile(c.file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600),
		os.WriteFile(c.keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
}
