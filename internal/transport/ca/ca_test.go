package ca

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

func must[T any](t *testing.T) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func opened(t *testing.T, dir string) *Authority {
	t.Helper()
	return must[*Authority](t)(Open(dir))
}

func read(t *testing.T, dir, name string) []byte {
	t.Helper()
	return must[[]byte](t)(os.ReadFile(filepath.Join(dir, name)))
}

func write(t *testing.T, dir, name string, content []byte) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
		t.Fatal(err)
	}
}

func mode(t *testing.T, dir, name string) os.FileMode {
	t.Helper()
	return must[os.FileInfo](t)(os.Stat(filepath.Join(dir, name))).Mode().Perm()
}

func TestOnlyItsOwnerCanReadTheKey(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	a := opened(t, dir)
	if key, folder := mode(t, dir, keyFile), mode(t, dir, "."); key != 0o600 || folder != 0o700 {
		t.Errorf("the key has mode %o and its folder %o", key, folder)
	}
	if public := read(t, dir, certFile); !bytes.Equal(public, a.PEM()) || bytes.Contains(public, []byte("KEY-")) {
		t.Errorf("%s holds %s", certFile, public)
	}
	for _, loose := range []os.FileMode{0o644, 0o640} {
		if err := os.Chmod(filepath.Join(dir, keyFile), loose); err != nil {
			t.Fatal(err)
		}
		if opened(t, dir); mode(t, dir, keyFile) != 0o600 {
			t.Errorf("a key with mode %o is left with %o", loose, mode(t, dir, keyFile))
		}
	}
}

// Python 3.13 refuses a chain that lacks any of these.
func TestCertificatesMeetStrictVerification(t *testing.T) {
	a := opened(t, t.TempDir())
	block, _ := pem.Decode(a.PEM())
	root := must[*x509.Certificate](t)(x509.ParseCertificate(block.Bytes))
	critical := false
	for _, e := range root.Extensions {
		critical = critical || e.Critical && e.Id.Equal(asn1.ObjectIdentifier{2, 5, 29, 19})
	}
	if !critical || !root.IsCA || !root.MaxPathLenZero || root.KeyUsage&x509.KeyUsageCertSign == 0 || len(root.SubjectKeyId) == 0 {
		t.Errorf("the CA's certificate is %+v", root)
	}
	roots := x509.NewCertPool()
	roots.AddCert(root)
	for _, host := range []string{"api.shop.test", "127.0.0.1", "::1", strings.Repeat("long.", 30) + "test"} {
		issued, err := a.Leaf(host)
		if err != nil {
			t.Fatal(err)
		}
		leaf := issued.Leaf
		if _, err := leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host}); err != nil {
			t.Errorf("%s: %v", host, err)
		}
		if leaf.IsCA || !bytes.Equal(leaf.AuthorityKeyId, root.SubjectKeyId) || len(leaf.DNSNames)+len(leaf.IPAddresses) != 1 || len(leaf.Subject.Names) == 0 {
			t.Errorf("the certificate for %s is %+v", host, leaf)
		}
	}
}

func TestALeafIsKeptUntilHalfItsLifeIsOver(t *testing.T) {
	a := opened(t, t.TempDir())
	first, _ := a.Leaf("api.shop.test")
	if again, _ := a.Leaf("api.shop.test"); again != first {
		t.Error("a fresh certificate was issued again")
	}
	first.Leaf.NotAfter = time.Now().Add(time.Hour)
	if renewed, _ := a.Leaf("api.shop.test"); renewed == first {
		t.Error("a certificate was kept up to its last hour")
	}
}

func TestThoseWhoOpenANewDirectoryTogetherGetOneAuthority(t *testing.T) {
	dir := t.TempDir()
	got := make([]string, 8)
	var all sync.WaitGroup
	for i := range got {
		all.Go(func() {
			if a, err := Open(dir); err == nil {
				got[i] = string(a.PEM())
			}
		})
	}
	all.Wait()
	if got = slices.Compact(got); len(got) != 1 || got[0] != string(read(t, dir, certFile)) {
		t.Errorf("got %q", got)
	}
}

func TestTheAuthorityOutlivesAnEditorAndTheLossOfItsPublicFile(t *testing.T) {
	dir := t.TempDir()
	want := opened(t, dir).PEM()
	write(t, dir, keyFile, append([]byte("\uFEFF"), bytes.ReplaceAll(read(t, dir, keyFile), []byte("\n"), []byte("\r\n"))...))
	write(t, dir, certFile, want[:100])
	if got := opened(t, dir).PEM(); !bytes.Equal(got, want) || !bytes.Equal(read(t, dir, certFile), want) {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestADamagedKeyFileIsRefusedAndKept(t *testing.T) {
	good, other := t.TempDir(), opened(t, t.TempDir())
	a := opened(t, good)
	whole := read(t, good, keyFile)
	key := bytes.TrimSuffix(whole, a.PEM())
	reissued := func(change func(*x509.Certificate)) []byte {
		c := *a.own.Leaf
		change(&c)
		return slices.Concat(key, encode("CERTIFICATE", must[[]byte](t)(x509.CreateCertificate(rand.Reader, &c, &c, c.PublicKey, a.own.PrivateKey))))
	}
	for name, c := range map[string]struct {
		content []byte
		cause   string
	}{
		"empty":           {nil, "PEM"},
		"cut off":         {whole[:len(whole)-100], "certificate"},
		"without its key": {a.PEM(), "key"},
		"another's":       {slices.Concat(key, other.PEM()), "does not match"},
		"expired":         {reissued(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Hour) }), "expired"},
		"not a CA":        {reissued(func(c *x509.Certificate) { c.IsCA, c.MaxPathLenZero = false, false }), "not a CA"},
	} {
		dir := t.TempDir()
		write(t, dir, keyFile, c.content)
		if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), c.cause) || !strings.Contains(err.Error(), keyFile) {
			t.Errorf("%s: got %v, want an error with %q and the file's name", name, err, c.cause)
		}
		if !bytes.Equal(read(t, dir, keyFile), c.content) {
			t.Errorf("%s: the file was replaced", name)
		}
	}
}
