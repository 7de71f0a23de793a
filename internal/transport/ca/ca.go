// Package ca is the local certificate authority with which the sidecar opens HTTPS connections to
// its upstreams. Only programs that are pointed at it trust it: it is never installed on the system.
package ca

import (
	"bytes"
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/idempotency-sidecar/sidecar/internal/store/datadir"
	"github.com/idempotency-sidecar/sidecar/internal/store/durable"
	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
)

const (
	certFile = "ca.pem"
	// keyFile has the certificate too, so that one atomic write creates the whole authority.
	keyFile  = "ca-key.pem"
	lockFile = "ca.lock"

	lifetime     = 10 * 365 * 24 * time.Hour
	leafLifetime = 30 * 24 * time.Hour
	// skew is for clients whose clock is behind.
	skew = 24 * time.Hour
)

// Authority issues certificates. It is safe for concurrent use.
type Authority struct {
	own tls.Certificate

	mu     sync.Mutex
	leaves map[string]*tls.Certificate // by host; only configured ones are asked for
}

// Open reads the authority of a data directory, and makes it if there is none.
func Open(dir string) (*Authority, error) {
	a, err := open(dir)
	if err != nil {
		return nil, fmt.Errorf("the local CA in %s cannot be used: %w", dir, err)
	}
	return a, nil
}

func open(dir string) (*Authority, error) {
	content, err := readOrMake(dir)
	if err != nil {
		return nil, err
	}
	content = bom.Trim(content)
	own, err := tls.X509KeyPair(content, content)
	if err == nil && !own.Leaf.IsCA {
		err = errors.New("its certificate is not a CA's")
	} else if err == nil && time.Now().After(own.Leaf.NotAfter) {
		err = errors.New("it has expired")
	}
	if err != nil {
		return nil, fmt.Errorf("%w; put back a copy of %s, or remove it, and the sidecar will create a new CA", err, keyFile)
	}
	a := &Authority{own: own, leaves: map[string]*tls.Certificate{}}
	path := filepath.Join(dir, certFile)
	if written, _ := os.ReadFile(path); bytes.Equal(written, a.PEM()) {
		return a, nil
	}
	return a, durable.WritePublicFile(path, a.PEM())
}

func readOrMake(dir string) ([]byte, error) {
	path := filepath.Join(dir, keyFile)
	if content, err := os.ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
		_ = datadir.Prepare(dir) // nothing new is written, so a read-only directory may still be read
		return content, errors.Join(err, keepPrivate(path))
	}
	if err := datadir.Prepare(dir); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, lockFile)) // a command and a starting sidecar may both be here
	if err := lock.Lock(); err != nil {
		return nil, err
	}
	defer func() { _ = lock.Unlock() }()
	if content, err := os.ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
		return content, err
	}
	content, err := generate()
	if err != nil {
		return nil, err
	}
	return content, durable.WriteFile(path, content)
}

// keepPrivate fixes the permissions of a key that was copied or unpacked.
func keepPrivate(path string) error {
	info, err := os.Stat(path)
	if err != nil || info.Mode().Perm()&0o077 == 0 {
		return nil
	}
	// A mounted key may be another owner's, and be readable only through its group.
	if err := os.Chmod(path, 0o600); err != nil && info.Mode().Perm()&0o007 != 0 {
		return fmt.Errorf("anyone can read %s: %w", keyFile, err)
	}
	return nil
}

func generate() ([]byte, error) {
	template := &x509.Certificate{
		// Clients find an issuer by its name, so two sidecars' authorities must not share one.
		Subject:   pkix.Name{Organization: []string{"Idempotency sidecar"}, CommonName: "Idempotency sidecar local CA " + rand.Text()[:8]},
		NotBefore: time.Now().Add(-skew), NotAfter: time.Now().Add(lifetime),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	cert, err := issue(template, template, nil)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	return append(encode("PRIVATE KEY", private), encode("CERTIFICATE", cert.Leaf.Raw)...), err
}

// issue makes a new key and its certificate. With no issuerKey, the certificate is self-signed.
func issue(template, issuer *x509.Certificate, issuerKey any) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, &key.PublicKey, cmp.Or[any](issuerKey, key))
	if err != nil {
		return nil, err
	}
	parsed, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: parsed}, err
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

// PEM is the certificate that clients must trust.
func (a *Authority) PEM() []byte { return encode("CERTIFICATE", a.own.Leaf.Raw) }

// Leaf is a server's certificate for a host name or an IP address.
func (a *Authority) Leaf(host string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if leaf := a.leaves[host]; leaf != nil && time.Until(leaf.Leaf.NotAfter) > leafLifetime/2 {
		return leaf, nil
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"Idempotency sidecar"}},
		NotBefore: time.Now().Add(-skew), NotAfter: time.Now().Add(leafLifetime),
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	leaf, err := issue(template, a.own.Leaf, a.own.PrivateKey)
	if err != nil {
		return nil, err
	}
	a.leaves[host] = leaf
	return leaf, nil
}
