//go:build integration

package integration

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/launch"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// Compose reads the file, and its services then run as plain processes on loopback.
func TestTheComposeFilesServicesWorkTogether(t *testing.T) {
	const dir = "../deploy/compose"
	var compose struct {
		Services map[string]struct {
			Environment map[string]string
			Volumes     []struct{ Source string }
			NetworkMode string `json:"network_mode"`
		}
	}
	check(t, json.Unmarshal([]byte(shell(t, dir, program(t, "docker-compose")+" config --format json")), &compose))
	// A container that restarts gets a new network, and leaves those that had joined it in the old one.
	if agent := compose.Services["agent"].NetworkMode; agent != "service:network" || compose.Services["sidecar"].NetworkMode != agent {
		t.Errorf("the agent and the sidecar do not share a third service's network: the agent has %q", agent)
	}
	mounted := func(service string) string { return compose.Services[service].Volumes[0].Source }

	address, err := launch.FreeAddress()
	check(t, err)
	host, port, _ := net.SplitHostPort(address)
	finance, reached := exec.CommandContext(t.Context(), python(t), mounted("finance"), host, port), new(strings.Builder)
	finance.Stderr = reached
	check(t, finance.Start())
	testbed.Eventually(t, "the API listens", func() bool { return testbed.Send(t.Context(), nil, "GET", "http://"+address, "").Err == nil })

	j := startJaeger(t)
	config, err := os.ReadFile(filepath.Join(mounted("sidecar"), "sidecar.yaml"))
	check(t, err)
	s := testbed.New(t, string(config))
	onLoopback := strings.NewReplacer("0.0.0.0:8788", "127.0.0.1:0", "finance:9000", address, "jaeger:4318", j.http)
	for name, value := range compose.Services["sidecar"].Environment {
		s.Env = append(s.Env, name+"="+onLoopback.Replace(value))
	}
	s.Serve()
	said := shell(t, dir, python(t)+" "+mounted("agent"), "SIDECAR_URL="+s.URL(""))
	check(t, s.Stop())
	check(t, finance.Process.Kill())
	_ = finance.Wait()

	says(t, said, "executed {'id': 1}\nreplayed {'id': 1}\nreplayed {'id': 1}\nthe run is undone")
	if log := reached.String(); strings.Count(log, `"POST /freezes `) != 1 || strings.Count(log, `"DELETE /freezes/1 `) != 1 {
		t.Errorf("the API logged:\n%s", log)
	}
	testbed.Eventually(t, "Jaeger has the sidecar's spans", func() bool {
		return strings.Contains(testbed.Send(t.Context(), nil, "GET", "http://"+j.query+"/api/services", "").Body, "sidecar")
	})
}

func TestSystemdTakesTheUnit(t *testing.T) {
	unit, err := os.ReadFile("../deploy/sidecar.service")
	check(t, err)
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "sidecar.service"), []byte(strings.ReplaceAll(string(unit), "/usr/local/bin/sidecar", testbed.Binary())), 0o644))
	if said := shell(t, dir, program(t, "systemd-analyze")+" verify ./sidecar.service"); strings.Contains(said, "sidecar.service") {
		t.Errorf("systemd says:\n%s", said)
	}
}
