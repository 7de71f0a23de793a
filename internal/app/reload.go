package app

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ops/telemetry"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
)

// pollInterval is how often the config file is read. The file must also stay the same for this long to count as saved.
// A half-written config can be valid, and would leave the routes in its other half unguarded.
const pollInterval = 500 * time.Millisecond

// Source is a watched config file. Its content is polled, because file events miss some ways of replacing a file.
type Source struct {
	file string
	load func() (*config.Config, error)
	// lastDigest is the digest of the content that was last loaded or refused.
	lastDigest atomic.Value
	refused    atomic.Bool
}

// NewSource must be called before the first load, so that no edit between the two is missed.
func NewSource(file string, load func() (*config.Config, error)) *Source {
	s := &Source{file: file, load: load}
	s.lastDigest.Store(Digest(file))
	return s
}

// Digest returns a config file's SHA-256. It returns "" for a file that cannot be read, or like a pipe can be read only once.
func Digest(file string) string {
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	f, err := os.Open(file)
	if err != nil {
		return ""
	}
	defer func() { _ = f.Close() }()
	hash := sha256.New()
	if _, err := io.Copy(hash, io.LimitReader(f, 2<<20)); err != nil {
		return ""
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// WatchConfig reloads the config when its file changes or a signal arrives, until the sidecar stops.
func (s *Sidecar) WatchConfig(signals <-chan os.Signal) {
	source, stop := s.source, make(chan struct{})
	var watching sync.WaitGroup
	s.stopWatching = sync.OnceFunc(func() {
		close(stop)
		watching.Wait()
	})
	watching.Go(func() {
		for seen := Digest(source.file); ; {
			select {
			case <-stop:
				return
			case <-signals:
				s.reload(source, Digest(source.file))
			case <-time.After(pollInterval):
				before := seen
				seen = Digest(source.file)
				if seen == before && seen != source.lastDigest.Load() {
					s.reload(source, seen)
				}
			}
		}
	})
}

func (s *Sidecar) configIsRefused() bool {
	return s.source != nil && s.source.refused.Load()
}

func (s *Sidecar) awaitReload() (stale bool, digest string) {
	source := s.source
	if source == nil {
		return false, ""
	}
	for deadline := time.Now().Add(20 * pollInterval); Digest(source.file) != source.lastDigest.Load() && time.Now().Before(deadline); {
		time.Sleep(pollInterval / 10)
	}
	return source.refused.Load(), source.lastDigest.Load().(string)
}

func (s *Sidecar) reload(source *Source, digest string) {
	log := s.engine.Log
	if digest == "" {
		source.refused.Store(true)
		source.lastDigest.Store(digest)
		log.Error("the config was not reloaded, and the old one stays in force", "error", source.file+" is not a file that can be read")
		return
	}
	cfg, err := source.load()
	if Digest(source.file) != digest { // the file is still being written, and a later poll will load it
		return
	}
	defer source.lastDigest.Store(digest)
	var waiting []string
	if err == nil {
		waiting = s.needRestart(cfg)
		cfg.Limits.Headers = s.startConfig.Limits.Headers
		err = s.applyConfig(cfg)
	}
	source.refused.Store(err != nil)
	if err != nil {
		log.Error("the config was not reloaded, and the old one stays in force", "error", err.Error())
		return
	}
	if len(waiting) > 0 {
		log.Warn("these settings change only with a restart", "settings", waiting)
	}
	log.Info("reloaded", "routes", len(s.engine.Policy().Routes))
}

func (s *Sidecar) applyConfig(cfg *config.Config) error {
	listening := *s.startConfig
	listening.Access = cfg.Access
	if _, err := listenAddresses(&listening, ProxyToken()); err != nil { // the last token cannot be removed
		return err
	}
	compiled, err := Compile(cfg)
	if err == nil {
		err = s.engine.RememberTokens(compiled.Access, ProxyToken())
	}
	if err == nil {
		err = s.prepareFor(compiled)
	}
	if err == nil {
		err = s.engine.Reload(compiled)
	}
	if err == nil {
		s.announceMode()
		s.runs.Resume()
		s.engine.Ledger.Wake(ledger.NoticesTopic)
	}
	return err
}

func (s *Sidecar) prepareFor(p *policy.Policy) error {
	for _, r := range p.Routes {
		for _, outcome := range []string{"executed", "replayed"} {
			s.metrics.InitCounter(telemetry.Call{Route: r.Name, Outcome: outcome})
			if p.Observe {
				s.metrics.CountObserved(r.Name, outcome, 0)
			}
		}
	}
	if !p.Observe {
		return nil
	}
	s.engine.Log.Warn("this is observe mode: every call is sent, retries too, and nothing is undone")
	return s.startObserver()
}

func (s *Sidecar) needRestart(cfg *config.Config) (settings []string) {
	was, now := restartSettings(s.startConfig), restartSettings(cfg)
	both := maps.Clone(was)
	maps.Copy(both, now)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		if was[name] != now[name] {
			settings = append(settings, name)
		}
	}
	return settings
}

func restartSettings(cfg *config.Config) map[string]any {
	fixed := map[string]any{
		"listen": cfg.Listen, "admin.listen": cfg.Admin.Listen, "store.dir": cfg.Store.Dir, "store.min_free": cfg.Store.MinFree, "limits.headers": cfg.Limits.Headers,
		"admin.trace_url": cfg.Admin.TraceURL.Value, "store.url": cfg.Store.URL.Value, "store.lease": cfg.Store.Lease,
	}
	for _, u := range cfg.Upstreams {
		if u.Value.Listen != "" {
			fixed["upstreams."+u.Name.Value+".listen"] = u.Value.Listen
		}
	}
	return fixed
}
