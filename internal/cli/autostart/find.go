package autostart

import (
	"bytes"
	"cmp"
	"context"
	"encoding/pem"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Source is a config, and where it came from.
type Source struct {
	Config *config.Config
	File   string
	// Flags make `sidecar serve` read the same config.
	Flags []string
}

// Sidecar is a running sidecar that has been checked to serve a given config.
type Sidecar struct {
	client.Client
	client.Setup
	// Certificate is the CA's, as PEM.
	Certificate []byte
	// Admin is the admin address and Log is the log file. Both are set only for an on-demand sidecar.
	Admin, Log string
}

// Find returns the config's sidecar, or nil if none is running. It fails if something else has its address or its data directory.
func Find(ctx context.Context, from Source) (*Sidecar, error) {
	cfg := from.Config
	s := &Sidecar{Client: client.Client{Address: client.DialAddress(string(cfg.Listen), "127.0.0.1"), Token: app.ProxyToken()}}
	switch n, err := readServerInfo(cfg); {
	case err != nil:
		return nil, err
	case n != nil && !sameFile(n.Config, from.File):
		return nil, fmt.Errorf("the data directory %s is in use by a sidecar for %s; wait for it to stop, or give this config its own store.dir", cfg.Store.Dir, n.Config)
	case n != nil:
		s.Address, s.Admin, s.Log = n.Listen, n.Admin, filepath.Join(Dir(cfg), logFile)
	case strings.HasSuffix(s.Address, ":0"):
		return nil, nil
	}
	var err error
	s.Certificate, err = s.CA(ctx)
	switch {
	case client.IsDialError(err):
		return nil, nil
	case client.IsRefusal(err, problem.Unauthorized):
		return nil, fmt.Errorf("the sidecar at %s needs a token; set %s to this agent's", s.Address, app.ProxyTokenVariable)
	case err != nil:
		return nil, fmt.Errorf("%s is taken; %s: %w", s.Address, useOtherPorts, err)
	}
	if own, _ := os.ReadFile(filepath.Join(string(cfg.Store.Dir), "ca.pem")); !sameCertificate(own, s.Certificate) {
		return nil, fmt.Errorf("the server at %s is not the sidecar of the data directory %s; %s", s.Address, cfg.Store.Dir, useOtherPorts)
	}
	s.Setup, err = s.Client.Setup(ctx, app.Digest(from.File)) // the sidecar first finishes a pending reload
	if err != nil {
		return nil, err
	}
	if difference := s.differsFrom(cfg); difference != "" {
		return nil, fmt.Errorf("the sidecar at %s is not serving the current version of %s: %s; see its log, or restart it", s.Address, from.File, difference)
	}
	return s, nil
}

const useOtherPorts = "stop it, or take free ports with --listen 127.0.0.1:0 --admin-listen 127.0.0.1:0"

// differsFrom describes a difference from cfg that would leave calls unguarded, or returns "".
func (s *Sidecar) differsFrom(cfg *config.Config) string {
	if s.Stale {
		return "it refused the last change, and `sidecar check` may say why"
	}
	if want := cmp.Or(cfg.Mode.Value, "enforce"); s.Mode != want {
		return fmt.Sprintf("its mode is %s, not %s", s.Mode, want)
	}
	for _, named := range cfg.Upstreams {
		i := slices.IndexFunc(s.Upstreams, func(u client.Upstream) bool { return u.Name == named.Name.Value })
		if i < 0 {
			return fmt.Sprintf("it has no upstream %q", named.Name.Value)
		}
		if u, want := s.Upstreams[i], originOf(named.Value.URL.Value); want.Address != "" && (want.Address != u.Address() || want.Scheme() != u.Scheme) {
			return fmt.Sprintf("its upstream %q is at %s://%s, not %s://%s", u.Name, u.Scheme, u.Address(), want.Scheme(), want.Address)
		}
	}
	if s.OtherConfig {
		return "it was started with another config file, whose routes may differ"
	}
	return ""
}

var envReference = regexp.MustCompile(`\$\{\s*env\.(\w+)\s*\}`)

// originOf returns the zero origin if the URL uses a variable that is not set here. The variable may be set only for the sidecar.
func originOf(text string) (origin wire.Origin) {
	text = envReference.ReplaceAllStringFunc(text, func(use string) string {
		return cmp.Or(os.Getenv(envReference.FindStringSubmatch(use)[1]), use)
	})
	if parsed, err := url.Parse(text); err == nil && !strings.Contains(text, "${") {
		origin, _ = wire.ParseOrigin(parsed.Scheme, parsed.Host)
	}
	return origin
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

func sameCertificate(a, b []byte) bool {
	first, _ := pem.Decode(bom.Trim(a))
	second, _ := pem.Decode(b)
	return first != nil && second != nil && bytes.Equal(first.Bytes, second.Bytes)
}
