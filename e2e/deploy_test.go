package e2e

import (
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

type execAction struct{ Exec struct{ Command []string } }

// kubernetesManifest has the fields of all the file's documents.
type kubernetesManifest struct {
	Data map[string]string
	Spec struct {
		Template struct {
			Spec struct {
				Sidecars []struct {
					Args      []string
					Startup   execAction `yaml:"startupProbe"`
					Readiness execAction `yaml:"readinessProbe"`
					Liveness  execAction `yaml:"livenessProbe"`
					Lifecycle struct {
						PreStop execAction `yaml:"preStop"`
					}
				} `yaml:"initContainers"`
			}
		}
	}
}

func readManifest(t *testing.T) (manifest kubernetesManifest) {
	documents := yaml.NewDecoder(strings.NewReader(filesLike(t, "deploy/kubernetes.yaml")["../deploy/kubernetes.yaml"]))
	for err := documents.Decode(&manifest); !errors.Is(err, io.EOF); err = documents.Decode(&manifest) {
		startMust(t, err)
	}
	return manifest
}

func TestTheManifestsConfigServesAndItsProbesTellWhetherItDoes(t *testing.T) {
	t.Parallel()
	manifest := readManifest(t)
	container, s := manifest.Spec.Template.Spec.Sidecars[0], testbed.Start(t, manifest.Data["sidecar.yaml"])
	probesSay := func(state string, startup, readiness, liveness bool) {
		t.Helper()
		s.Env = []string{"SIDECAR_LISTEN=" + s.Listen}
		for p, want := range map[*execAction]bool{&container.Startup: startup, &container.Readiness: readiness, &container.Liveness: liveness} {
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
	if runtime.GOOS != "windows" { // where an open file cannot be removed
		removeLike(t, s.DataDir(), "LOCK")
		testbed.Eventually(t, "the ledger fails", func() bool { return strings.Contains(s.Log(), "the ledger has failed") })
		probesSay("failed for good", false, false, false)
	}
}

func TestCheckSaysWhichVariablesAStartWouldNeed(t *testing.T) {
	t.Parallel()
	s := testbed.New(t, "upstreams: {a: {url: 'http://a.test', listen: '0.0.0.0:1'}}\nstore: {url: 'postgres://db.test/x'}")
	commandShows(t, s, []string{"check"}, "SIDECAR_PROXY_TOKEN", "SIDECAR_SECRET", "valid")
}
