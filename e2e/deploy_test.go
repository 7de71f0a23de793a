package e2e

import (
	"errors"
	"io"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestTheManifestsConfigServesAndItsProbesTellWhetherItDoes(t *testing.T) {
	t.Parallel()
	type probe struct{ Exec struct{ Command []string } }
	var manifest struct {
		Data map[string]string
		Spec struct {
			Template struct {
				Spec struct {
					Sidecars []struct {
						Startup   probe `yaml:"startupProbe"`
						Readiness probe `yaml:"readinessProbe"`
						Liveness  probe `yaml:"livenessProbe"`
					} `yaml:"initContainers"`
				}
			}
		}
	}
	documents := yaml.NewDecoder(strings.NewReader(filesLike(t, "deploy/kubernetes.yaml")["../deploy/kubernetes.yaml"]))
	for err := documents.Decode(&manifest); !errors.Is(err, io.EOF); err = documents.Decode(&manifest) {
		startMust(t, err)
	}
	container, s := manifest.Spec.Template.Spec.Sidecars[0], testbed.Start(t, manifest.Data["sidecar.yaml"])
	probesSay := func(state string, startup, readiness, liveness bool) {
		t.Helper()
		s.Env = []string{"SIDECAR_LISTEN=" + s.Listen}
		for p, want := range map[*probe]bool{&container.Startup: startup, &container.Readiness: readiness, &container.Liveness: liveness} {
			if out, err := s.Command(p.Exec.Command[1:]...); (err == nil) != want {
				t.Errorf("when it is %s, %q gives %v: %s", state, p.Exec.Command, err, out)
			}
		}
	}
	s.Reload("a bad edit")
	probesSay("serving", true, true, true)
	s.Kill()
	probesSay("dead", false, false, false)
	s.Env = []string{"SIDECAR_STORE_MIN_FREE=1000000TiB"}
	s.Configure(manifest.Data["sidecar.yaml"])
	s.Serve()
	probesSay("out of room", true, false, true)
}

func TestCheckSaysWhichVariablesAStartWouldNeed(t *testing.T) {
	t.Parallel()
	s := testbed.New(t, "upstreams: {a: {url: 'http://a.test', listen: '0.0.0.0:1'}}\nstore: {url: 'postgres://db.test/x'}")
	commandShows(t, s, []string{"check"}, "SIDECAR_PROXY_TOKEN", "SIDECAR_SECRET", "valid")
}
