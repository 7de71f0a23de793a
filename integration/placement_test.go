//go:build integration

package integration

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// zonedRoute matches only if the sidecar knows a time zone, for which a bare root has no files.
const zonedRoute = `routes:
  - {name: hold, match: POST /holds, when: 'timestamp("2027-01-01T00:00:00Z").getHours("Asia/Tokyo") == 9'}
`

// The binary runs as in the image: with the Dockerfile's variables, under a root that has only /proc mounted.
func TestTheImageStartsOnlyWithAVolume(t *testing.T) {
	dockerfile, err := os.ReadFile("../Dockerfile")
	check(t, err)
	if regexp.MustCompile(`(?m)^VOLUME`).Match(dockerfile) {
		t.Error("a VOLUME gives each container a new ledger, on a mount that the sidecar cannot tell from a lasting one")
	}
	api, root := testbed.NewUpstream(t, testbed.Created), t.TempDir()
	s := testbed.New(t, "")
	for _, line := range regexp.MustCompile(`(?m)^ENV (.*)`).FindAllSubmatch(dockerfile, -1) {
		s.Env = append(s.Env, strings.Fields(string(line[1]))...)
	}
	mount := func(source, point, kind string, flags uintptr) (unmount func()) {
		point = filepath.Join(root, point)
		check(t, os.MkdirAll(point, 0o700))
		check(t, syscall.Mount(source, point, kind, flags, ""))
		unmount = func() { _ = syscall.Unmount(point, syscall.MNT_DETACH) }
		t.Cleanup(unmount)
		return unmount
	}
	// The binary may be linked with the C library, so these are copies of it and of what it loads.
	shell(t, root, "cp --parents -L "+testbed.Binary()+" $(ldd "+testbed.Binary()+" | grep -o '/[^ ]*') . && mkdir -p data etc/sidecar")
	check(t, os.WriteFile(filepath.Join(root, "etc/sidecar/sidecar.yaml"), []byte(api.Config(zonedRoute)), 0o600))
	mount("proc", "proc", "proc", 0)
	s.Wrapper = []string{program(t, "unshare"), "--root", root}

	refusedStart(t, s, "/data is not on a volume")
	unmount := mount("tmpfs", "data", "tmpfs", 0)
	refusedStart(t, s, "/data is not on a volume")
	unmount()

	volume, err := os.MkdirTemp("/var/tmp", "volume") // /tmp may be in memory
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(volume) })
	for _, outcome := range []string{"executed", "replayed"} {
		unmount := mount(volume, "data", "", syscall.MS_BIND)
		s.Serve()
		order(s, "/holds", "a").Is(t, 201, outcome)
		check(t, s.Stop())
		unmount()
	}
	api.Saw(t, "POST /holds")
}

func TestASecondPodStartsOnlyOnASharedLedger(t *testing.T) {
	var manifest struct {
		Spec struct {
			Template struct {
				Spec struct {
					Sidecars []struct {
						Env []struct {
							Name string
							From map[string]map[string]string `yaml:"valueFrom"`
						}
					} `yaml:"initContainers"`
				}
			}
		}
	}
	content, err := os.ReadFile("../deploy/kubernetes.yaml")
	check(t, err)
	documents := yaml.NewDecoder(strings.NewReader(string(content)))
	for err := documents.Decode(&manifest); !errors.Is(err, io.EOF); err = documents.Decode(&manifest) {
		check(t, err)
	}
	db, api := startPostgres(t), testbed.NewUpstream(t, testbed.Created)
	pod := func(name string) *testbed.Sidecar {
		s := testbed.New(t, api.Config(replicaRoutes))
		s.Env = []string{fleetSecret}
		for _, variable := range manifest.Spec.Template.Spec.Sidecars[0].Env {
			if variable.From["fieldRef"]["fieldPath"] == "metadata.name" {
				s.Env = append(s.Env, variable.Name+"="+name)
			}
		}
		return s
	}
	first, second := pod("agent-0"), pod("agent-1")
	first.Serve()
	order(first, "/holds", "a").Is(t, 201, "executed")
	refusedStart(t, second, "a ledger of its own")
	refusedStart(t, pod("agent-10"), "a ledger of its own")

	check(t, first.Stop())
	url := db.URL(db.Addr, db.newDatabase(t))
	command(t, first, "migrate", "--to", url)
	for _, s := range []*testbed.Sidecar{first, second} {
		s.Env = append(s.Env, "SIDECAR_STORE_URL="+url)
		s.Serve()
		order(s, "/holds", "a").Is(t, 201, "replayed")
	}
	api.Saw(t, "POST /holds")
}

func TestGitDoesNotTakeTheSecretBesideABackup(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.order("executed")
	p.write("saved/.gitignore", "*.tmp")
	for _, file := range []string{"ledger.backup", "saved/ledger[1].backup", "saved/ledger[1].backup"} {
		p.command("backup", file)
		p.read(file + ".secret")
	}
	p.gitTakes(".gitignore", "ledger.backup", "saved/.gitignore", "saved/ledger[1].backup")
}
