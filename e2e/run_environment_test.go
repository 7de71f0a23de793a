//go:build unix

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestAProgramGetsNoSecretOfTheSidecars(t *testing.T) {
	t.Parallel()
	_, s := runShop(t, testbed.Created)
	s.Env = []string{
		"SIDECAR_SECRET=hidden-0123456789abcdef", "SIDECAR_ADMIN_TOKEN=hidden-fedcba9876543210",
		"SIDECAR_NOTIFY_URL=http://127.0.0.1:1/hidden-hook", "SHOP_KEY=the program's own",
	}
	p := runBegin(t, s, runWith(), "env").ends(runSuccess)
	if strings.Contains(p.read("out"), "hidden-") || p.variables()["SHOP_KEY"] != "the program's own" {
		t.Errorf("the program got\n%s", p.read("out"))
	}
	if bundle, err := os.ReadFile(p.variables()["SSL_CERT_FILE"]); err != nil || strings.Contains(string(bundle), "PRIVATE KEY") {
		t.Errorf("the bundle is missing or holds a key (error: %v)", err)
	}
}

func TestInheritedProxyVariablesLetNoUpstreamSlipPast(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	corporate := testbed.NewUpstream(t, testbed.Created)
	proxy := strings.Replace(corporate.URL, "://", "://me:password@", 1)
	s.Env = []string{
		"NO_PROXY=wiki.test, .shop.test", "no_proxy=*", "No_Proxy=" + runHost, "npm_config_no_proxy=shop.test",
		"https_proxy=" + proxy, "HTTPS_PROXY=" + proxy, "ALL_PROXY=" + proxy, "npm_config_https_proxy=" + proxy,
	}
	p := runBegin(t, s, runWith(), "env", runCharge, runCharge).ends(runSuccess).said(`\.shop\.test is left out of NO_PROXY`, "set `proxy` to it in the config", `1 sent, 1 replayed`)
	api.Saw(t, "POST /charges")
	corporate.Saw(t)
	for name, want := range map[string]string{"NO_PROXY": "wiki.test", "no_proxy": "wiki.test", "No_Proxy": "", "npm_config_no_proxy": ""} {
		if got := p.variables()[name]; got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	if strings.Contains(p.read("out")+p.read("err"), "me:password") {
		t.Error("the other proxy is still named")
	}
}

func TestAnInterceptedHostAndATunnelledOneBothVerify(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	model := testbed.NewUpstream(t, testbed.Created)
	front := testbed.NewFront(t, model, "127.0.0.1")
	// The roots come as Windows saves them, and in one file with their key.
	roots, err := os.ReadFile(filepath.Join(filepath.Dir(front.Root), "ca-key.pem"))
	startMust(t, err)
	file := filepath.Join(t.TempDir(), "roots.pem")
	startMust(t, os.WriteFile(file, []byte("\uFEFF"+strings.ReplaceAll(string(roots), "\n", "\r\n")), 0o600))
	s.Env = []string{"SSL_CERT_FILE=" + file, "AWS_CA_BUNDLE=gone.pem"}
	ask := "POST https://" + front.Address + "/completions"
	p := runBegin(t, s, runWith(), "env", "proxy-loopback", runCharge, ask, runCharge, ask).ends(runSuccess).
		said(`AWS_CA_BUNDLE names are left out`, `1 sent, 1 replayed; \d connections? tunnelled \(`+front.Address)
	api.Saw(t, "POST /charges")
	model.Saw(t, "POST /completions", "POST /completions")
	if bundle, err := os.ReadFile(p.variables()["SSL_CERT_FILE"]); err != nil || strings.Contains(string(bundle), "PRIVATE KEY") {
		t.Errorf("the bundle is missing or holds a key (error: %v)", err)
	}
}

func TestCAPrintsOneCertificateWithOrWithoutASidecar(t *testing.T) {
	t.Parallel()
	_, s := runShop(t, testbed.Created)
	printed := func(args ...string) string {
		t.Helper()
		return runBegin(t, s, append([]string{"ca"}, args...)).ends(runSuccess).printed(`^-----BEGIN CERTIFICATE-----\n[^-]+-----END CERTIFICATE-----\n$`).read("out")
	}
	before := printed()
	s.Serve()
	for _, args := range [][]string{nil, {"--config", "none.yaml", "--listen", s.Listen}, {"--config", "none.yaml", "--store-dir", s.DataDir()}} {
		if got := printed(args...); got != before {
			t.Errorf("sidecar ca %q gave %s, want %s", args, got, before)
		}
	}
	s.Kill()
	startMust(t, os.WriteFile(filepath.Join(s.DataDir(), "ca-key.pem"), []byte("damaged"), 0o600))
	runBegin(t, s, []string{"ca"}).ends("exit status 1").printed(`^$`).said(`ca-key.pem`)
}
