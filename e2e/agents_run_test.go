//go:build unix

package e2e

import (
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestAProgramUnderRunHasItsOwnTokenAndNoOther(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.New(t, testbed.NewFront(t, api, runHost).Config(runHost, runRoutes+agentsAccess))
	s.Env = []string{"SUPPORT_TOKEN=" + agentsSupport, "BILLING_TOKEN=" + agentsBilling, "FINANCE_TOKEN=" + agentsOperator}
	runBegin(t, s, runWith(), runCharge).ends("exit status 125").said("SIDECAR_PROXY_TOKEN")

	s.Env = append(s.Env, "SIDECAR_PROXY_TOKEN="+agentsSupport)
	p := runBegin(t, s, runWith("--undo-on-failure"), "env", runCharge, runCharge, "exit 3").ends("exit status 3").said("1 sent, 1 replayed", "undone")
	if out := p.read("out"); strings.Contains(out, agentsBilling) || strings.Contains(out, agentsOperator) {
		t.Errorf("the program has another's token:\n%s", out)
	}
	api.Saw(t, "POST /charges", "DELETE /charges/1")

	s.Serve()
	s.Env = []string{"SIDECAR_PROXY_TOKEN=" + agentsSupport}
	runBegin(t, s, doctorCommand()).ends(runSuccess).printed(`ok +sidecar.yaml is valid`)
}
