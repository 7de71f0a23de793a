package app

import (
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/proxy"
)

// ProxyToken returns the token that callers of the proxy must send, or "".
func ProxyToken() string { return strings.TrimSpace(os.Getenv(ProxyTokenVariable)) }

// entrance is an address for calls.
type entrance struct {
	setting, upstream string
	address           config.Address
}

// entrancesOf gives `listen`, and then the upstreams' own. It refuses one that is open to other machines with no token.
func entrancesOf(cfg *config.Config, token string) ([]entrance, error) {
	entrances := []entrance{{"listen", "", cfg.Listen}}
	for _, u := range cfg.Upstreams {
		if u.Value.Listen != "" {
			entrances = append(entrances, entrance{"upstreams." + u.Name.Value + ".listen", u.Name.Value, u.Value.Listen})
		}
	}
	for _, e := range entrances {
		if token == "" && !e.address.IsLoopback() {
			return nil, fmt.Errorf("`%s` is %s, which other machines can reach; set %s to a long random value, or listen on 127.0.0.1", e.setting, e.address, ProxyTokenVariable)
		}
	}
	return entrances, nil
}

func (s *Sidecar) listenForCalls(cfg *config.Config, token string) (listeners []proxy.Listener, err error) {
	entrances, err := entrancesOf(cfg, token)
	for _, e := range entrances {
		listener, err := s.listen(e.setting, e.address)
		if err != nil {
			return nil, err
		}
		listeners = append(listeners, proxy.Listener{Listener: listener, Upstream: e.upstream})
	}
	return listeners, err
}

func (s *Sidecar) listen(setting string, address config.Address) (net.Listener, error) {
	listener, err := net.Listen("tcp", string(address))
	if err != nil {
		return nil, fmt.Errorf("the address in `%s` cannot be used: %w", setting, err)
	}
	s.closers = append(s.closers, func() error {
		_ = listener.Close() // its server has usually closed it
		return nil
	})
	return listener, nil
}

// MissingVariables lists what a start with this config would refuse for want of a variable. A config may be checked where the secrets are not.
func MissingVariables(cfg *config.Config) (lacks []string) {
	if _, err := entrancesOf(cfg, ProxyToken()); err != nil {
		lacks = append(lacks, err.Error())
	}
	if place, err := StoreLocationOf(cfg); err == nil && place.IsDatabase() {
		if _, _, err := place.keys(); err != nil {
			lacks = append(lacks, err.Error())
		}
	}
	return lacks
}
