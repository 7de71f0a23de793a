//go:build unix

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const doctorFailure = "exit status 1"

func doctorCommand() []string { return []string{"doctor"} }

func TestDoctorChecksTheSetupAndSendsNothing(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	s.Env = []string{"NO_PROXY=shop.test", "SIDECAR_MODE=observe"}
	runBegin(t, s, doctorCommand()).ends(runSuccess).printed(`ok +sidecar.yaml is valid`, `warn +The mode is observe`, `ok +A sidecar starts`,
		`ok +HTTPS to api.shop.test:443 is intercepted`, `note +This shell's variables do not point`, `warn .*shop.test is left out of NO_PROXY`)
	if log, err := os.ReadFile(filepath.Join(s.DataDir(), "run", "serve.log")); err != nil || strings.Contains(string(log), "api.shop.test") {
		t.Errorf("the doctor's probe was taken for a call or for distrust: %s (error: %v)", log, err)
	}
	s.Configure(api.Config("routes: [{name: a, match: POST /a, key: [nothing]}]"))
	runBegin(t, s, doctorCommand(), runCharge).ends(doctorFailure).printed(`^FAIL`, `sidecar.yaml:4`)
	api.Saw(t)
}

func TestDoctorChecksVariablesThatWereSetByHand(t *testing.T) {
	t.Parallel()
	_, s := runShop(t, testbed.Created)
	s.Serve()
	proxy := "HTTPS_PROXY=http://" + s.Listen
	s.Env = []string{proxy, "https_proxy=http://me:password@127.0.0.1:1", "no_proxy=.test"}
	p := runBegin(t, s, doctorCommand()).ends(doctorFailure).said(`3 checks failed`).
		printed(`is up`, `FAIL +https_proxy names another proxy`, `FAIL +\.test in no_proxy`, `FAIL +The local CA is not in SSL_CERT_FILE`)
	if strings.Contains(p.read("out"), "password") {
		t.Error("a proxy's password was printed")
	}
	s.Env = []string{proxy, "SSL_CERT_FILE=" + filepath.Join(s.DataDir(), "ca.pem")}
	runBegin(t, s, doctorCommand()).ends(runSuccess).printed(`warn +The local CA is not in REQUESTS_CA_BUNDLE`, `ok +This shell's variables point`)
	s.Env = nil
	runBegin(t, s, runWith("--", testbed.Binary(), "doctor")).ends(runSuccess).printed(`^(ok [^\n]*\n)+$`)
}

func TestDoctorSaysWhatCameThroughAndWhatToChange(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	s.Serve()
	note := "POST https://" + runHost + "/notes"
	runBegin(t, s, doctorCommand(), runCharge, runCharge, note).ends(runSuccess).
		printed(`ok +Came through to the route charge: 1 sent, 1 replayed`, `warn +Writes to api.shop.test matched no route`)
	runBegin(t, s, doctorCommand(), note).ends(doctorFailure).printed(`FAIL +No call matched a route`)
	runBegin(t, s, doctorCommand(), "exit 2").ends(doctorFailure).printed(`warn +The program ended with status 2`, `FAIL +No call came through`, `HTTPS_PROXY`)
	api.Saw(t, "POST /charges", "POST /notes", "POST /notes")
}

func TestAClientThatDistrustsTheCAIsToldWhatToSet(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	s.Serve()
	for _, c := range []struct {
		command     []string
		state, file string
		patterns    []string
	}{
		{runWith(), runSuccess, "err", []string{`broke off TLS with api.shop.test`, `SSL_CERT_FILE`}},
		{doctorCommand(), doctorFailure, "out", []string{`FAIL +A client broke off TLS with api.shop.test`, `SSL_CERT_FILE`}},
	} {
		before := strings.Count(s.Log(), "broke off TLS")
		p := runBegin(t, s, c.command, "distrust", runCharge, "pause")
		testbed.Eventually(t, "the sidecar has noticed", func() bool { return strings.Count(s.Log(), "broke off TLS") > before })
		p.ends(c.state).printed(`failed: .*certificate`).shows(c.file, c.patterns)
	}
	api.Saw(t)
}
