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

// lookInterval is also how long a file must stay the same to count as saved. Half a config can be
// valid, and would leave the routes in its other half unguarded.
const lookInterval = 500 * time.Millisecond

// Source is a config file. Its content is compared, because file events miss some ways of replacing it.
type Source struct {
	file string
	load func() (*config.Config, error)
	// tried is the content that was last loaded or refused.
	tried   atomic.Value
	refused atomic.Bool
}

// NewSource must come before the first load, so that no edit falls between the two.
func NewSource(file string, load func() (*config.Config, error)) *Source {
	s := &Source{file: file, load: load}
	s.tried.Store(s.content())
	return s
}

func (s *Source) content() string { return Digest(s.file) }

// Digest is a config file's SHA-256. It is empty for what cannot be read, or like a pipe can be read only once.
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

// WatchConfig reloads the config when its file has changed, and when asked, until the sidecar stops.
func (s *Sidecar) WatchConfig(source *Source, asked <-chan os.Signal) {
	s.source.Store(source)
	stop := make(chan struct{})
	var following sync.WaitGroup
	s.unfollow = sync.OnceFunc(func() {
		close(stop)
		following.Wait()
	})
	following.Go(func() {
		for seen := source.content(); ; {
			select {
			case <-stop:
				return
			case <-asked:
				s.reload(source, source.content())
			case <-time.After(lookInterval):
				before := seen
				if seen = source.content(); seen == before && seen != source.tried.Load() {
					s.reload(source, seen)
				}
			}
		}
	})
}

func (s *Sidecar) awaitReload() (stale bool, digest string) {
	source := s.source.Load()
	if source == nil {
		return false, ""
	}
	for deadline := time.Now().Add(20 * lookInterval); source.content() != source.tried.Load() && time.Now().Before(deadline); {
		time.Sleep(lookInterval / 10)
	}
	return source.refused.Load(), source.tried.Load().(string)
}

func (s *Sidecar) reload(source *Source, content string) {
	log := s.engine.Log
	if content == "" {
		source.refused.Store(true)
		source.tried.Store(content)
		log.Error("the config was not reloaded, and the old one stays in force", "error", source.file+" is not a file that can be read")
		return
	}
	cfg, err := source.load()
	if source.content() != content { // it is being written, and will be seen again
		return
	}
	defer source.tried.Store(content)
	var waiting []string
	if err == nil {
		waiting = s.needRestart(cfg)
		cfg.Limits.Headers = s.started.Limits.Headers
		err = s.putInForce(cfg)
	}
	if source.refused.Store(err != nil); err != nil {
		log.Error("the config was not reloaded, and the old one stays in force", "error", err.Error())
		return
	}
	if len(waiting) > 0 {
		log.Warn("these settings change only with a restart", "settings", waiting)
	}
	log.Info("reloaded", "routes", len(s.engine.Policy().Routes))
}

func (s *Sidecar) putInForce(cfg *config.Config) error {
	compiled, err := Compile(cfg)
	if err == nil {
		err = s.prepareFor(compiled)
	}
	if err == nil {
		err = s.engine.Reload(compiled)
	}
	if err == nil {
		s.runs.Resume()
		s.engine.Ledger.Wake(ledger.NoticesTopic)
	}
	return err
}

func (s *Sidecar) prepareFor(p *policy.Policy) error {
	for _, r := range p.Routes {
		for _, outcome := range []string{"executed", "replayed"} {
			s.metrics.InitCounter(telemetry.Call{Route: r.Name, Outcome: outcome})
		}
	}
	if !p.Observe {
		return nil
	}
	s.engine.Log.Warn("this is observe mode: every call is sent, retries too, and nothing is undone")
	return s.startObserver()
}

func (s *Sidecar) needRestart(cfg *config.Config) (settings []string) {
	was, now := fixedSettings(s.started), fixedSettings(cfg)
	both := maps.Clone(was)
	maps.Copy(both, now)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		if was[name] != now[name] {
			settings = append(settings, name)
		}
	}
	return settings
}

func fixedSettings(cfg *config.Config) map[string]any {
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
