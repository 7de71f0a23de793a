package bench

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"text/template"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/launch"
)

// longTTL is a ttl that no run outlasts.
const longTTL = 7 * 24 * time.Hour

//go:embed routes.yaml
var routes string

// sidecarConfig is what differs between the sidecars that the bench starts. All else is at its default.
type sidecarConfig struct {
	url string // of the upstream
	ca  string
	ttl time.Duration
	env []string
	// routes, if set, is the template in place of routes.yaml.
	routes string
}

func (s sidecarConfig) config() []byte {
	var out bytes.Buffer
	_ = template.Must(template.New("").Parse(cmp.Or(s.routes, routes))).Execute(&out, map[string]string{ // a Buffer takes every write
		"URL": s.url, "CA": s.ca, "TTL": fmt.Sprintf("%dms", cmp.Or(s.ttl, longTTL).Milliseconds()), "HotelTimeout": hotelTimeout.String(),
	})
	return out.Bytes()
}

// Config is what a sidecar of the user's needs for the bench to drive it.
func Config(o Options) ([]byte, error) {
	return sidecarConfig{url: "http://" + cmp.Or(o.Upstream, defaultUpstream), ttl: time.Hour}.config(), checkLoopback("--upstream", o.Upstream)
}

func (b *bench) configFor(s shape) sidecarConfig {
	if s.tls {
		return sidecarConfig{url: b.upstream.url(true), ca: b.upstream.certificate.file}
	}
	return sidecarConfig{url: b.upstream.url(false)}
}

// sidecar is a process with its own ledger. For the user's own sidecar, process and dir are unset.
type sidecar struct {
	endpoint
	process *launch.Process
	dir     string
	setup   sidecarConfig
}

// newSidecar starts a sidecar, or attaches to the user's. The caller must call remove.
func (b *bench) newSidecar(ctx context.Context, how sidecarConfig) (*sidecar, error) {
	if b.Sidecar != "" {
		return &sidecar{endpoint: b.attached()}, nil
	}
	dir, err := os.MkdirTemp(b.dir, "sidecar")
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "sidecar.yaml"), how.config(), 0o600)
	}
	if err != nil {
		return nil, err
	}
	s := &sidecar{setup: how, dir: dir}
	return s, b.start(ctx, s)
}

// start returns when the sidecar says that it is ready. Its log goes to a file.
func (b *bench) start(ctx context.Context, s *sidecar) error {
	cmd := exec.CommandContext(ctx, b.Binary, "serve", "--config", filepath.Join(s.dir, "sidecar.yaml"))
	cmd.Env = launch.Environ(s.setup.env...)
	process, err := launch.Start(cmd, filepath.Join(s.dir, "sidecar.log"))
	if err != nil {
		return err
	}
	s.process, s.addr, s.sidecarPID = process, process.Listen, process.PID()
	if s.setup.ca != "" {
		// The caller trusts the local CA alone, so TLS cannot be merely tunnelled.
		s.tunnel, s.issuer = s.setup.url[len("https://"):], filepath.Join(s.dataDir(), "ca.pem")
	}
	return nil
}

func (s *sidecar) dataDir() string { return filepath.Join(s.dir, "sidecar-data") }

func (s *sidecar) remove() {
	if s.process != nil {
		s.process.Kill()
		_ = os.RemoveAll(s.dir) // the end of the benchmark tries again
	}
}

func (b *bench) attached() endpoint {
	return endpoint{addr: b.Sidecar, token: os.Getenv("SIDECAR_PROXY_TOKEN")}
}

// checkAttached proves with a read that the user's sidecar forwards to this upstream, before a write could reach a real API.
func (b *bench) checkAttached() error {
	c, err := b.attached().dial()
	if err != nil {
		return fmt.Errorf("no sidecar answers at %s: %w", b.Sidecar, err)
	}
	defer c.close()
	err = c.sendWithoutBody(c.to.head("GET", batchPath))
	if err == nil && string(c.answer.Body()) != b.batch {
		err = errors.New(c.lastResponse())
	}
	if err != nil {
		return fmt.Errorf("the sidecar at %s does not lead to the bench's upstream at %s. Add what `sidecar bench --print-config` prints to its config. It answered: %w",
			b.Sidecar, b.upstream.addr, err)
	}
	return nil
}
