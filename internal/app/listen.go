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

// listenAddress is an address on which the proxy accepts calls.
type listenAddress struct {
	setting, upstream string
	address           config.Address
}

// listenAddresses returns `listen`, and then the upstreams' own addresses. Without a token, it refuses one that other machines can reach.
func listenAddresses(cfg *config.Config, token string) ([]listenAddress, error) {
	addresses := []listenAddress{{"listen", "", cfg.Listen}}
	for _, u := range cfg.Upstreams {
		if u.Value.Listen != "" {
			addresses = append(addresses, listenAddress{"upstreams." + u.Name.Value + ".listen", u.Name.Value, u.Value.Listen})
		}
	}
	for _, e := range addresses {
		if token == "" && len(cfg.Access.Agents) == 0 && !e.address.IsLoopback() {
			return nil, fmt.Errorf("`%s` is %s, which other machines can reach; set %s to a long random value, list `access.agents`, or listen on 127.0.0.1", e.setting, e.address, ProxyTokenVariable)
		}
	}
	return addresses, nil
}

func (s *Sidecar) listenForCalls(cfg *config.Config, token string) (listeners []proxy.Listener, err error) {
	addresses, err := listenAddresses(cfg, token)
	for _, e := range addresses {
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
	s.onClose(func() { _ = listener.Close() }) // its server has usually closed it
	return listener, nil
}

// MissingVariables lists the errors that a start would have because a variable is not set.
// They do not make the config invalid, since it may be checked on a machine without the secrets.
func MissingVariables(cfg *config.Config) (missing []string) {
	if _, err := listenAddresses(cfg, ProxyToken()); err != nil {
		missing = append(missing, err.Error())
	}
	if location, err := StoreLocationOf(cfg); err == nil && location.IsDatabase() {
		if _, _, err := location.keyring(); err != nil {
			missing = append(missing, err.Error())
		}
	}
	return missing
}
