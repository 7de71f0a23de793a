package run

import (
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
)

func TestANoProxyEntryIsReadAsWidelyAsAnyClientReadsIt(t *testing.T) {
	for _, c := range []struct {
		host           string
		covered, clear []string
	}{
		{
			"api.shop.test",
			[]string{"*", "api.shop.test", "API.Shop.Test.", ".shop.test", "*.shop.test", "hop.test", "shop.test:443", "https://api.shop.test/v1", "all://", "api.*", "www.api.shop.test", "shop.test:80"},
			[]string{"shop.test:8443", "other.test", "eu.api.shop.test", "localhost", "10.0.0.0/8", "::1"},
		},
		{"10.1.2.3", []string{"10.1.2.3", "10.0.0.0/8", "10.1.2.3:443", "10.1.*", "10.1.2.1-10.1.2.9"}, []string{"10.1.2.4", "192.168.0.0/16", "10.1.3.1-10.1.3.9"}},
		{"::1", []string{"::1", "[::1]", "[::1]:443", "0:0:0:0:0:0:0:1", "::/64", "localhost", "127.0.0.0/8", "127.1", "0.0.0.0", "[::1]:80"}, []string{"::2", "[::1]:81", "shop.test"}},
	} {
		u := client.Upstream{Host: c.host, Port: 443}
		for _, entry := range c.covered {
			if !covers(entry, u) {
				t.Errorf("%s would let %s slip past", entry, c.host)
			}
		}
		for _, entry := range c.clear {
			if covers(entry, u) {
				t.Errorf("%s is dropped for %s", entry, c.host)
			}
		}
	}
}
