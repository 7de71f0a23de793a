package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestInitTakesNoControlCharacterFromADescription(t *testing.T) {
	t.Parallel()
	// Each ~ becomes control characters. JSON and YAML have the same escapes for them.
	const description = `{"openapi": "3.0.0", "info": {"title": "Pet~ shop"}, "servers": [{"url": "https://shop.example/v~1"}, {"url": "https://b.example/~"}],
"components": {"securitySchemes": {"k": {"type": "apiKey", "in": "query", "name": "api~_key"}}},
"paths": {"/ord~ers": {"post": {"summary": "Place~ an order", "operationId": "place~Order"}}, "/gone": {"$ref": "other~.json"}}}`
	// A control character counts also in an escape, since a reader of the config would decode that.
	control := regexp.MustCompile(`[^\n\PC]|\\[xuae0]|%1B`)
	for format, prefix := range map[string]string{"JSON": "", "YAML": "# not JSON\n"} {
		s := testbed.New(t, "")
		text := prefix + strings.ReplaceAll(description, "~", `\u001b\u0007\u0000\u007f\u009b\u202e`)
		startMust(t, os.WriteFile(filepath.Join(s.Dir, "api"), []byte(text), 0o600))
		printed, err := s.Command("init", "--openapi", "api", "--config", "new.yaml")
		if err != nil {
			t.Errorf("%s: init failed with %q", format, printed)
			continue
		}
		written, err := os.ReadFile(filepath.Join(s.Dir, "new.yaml"))
		startMust(t, err)
		if all := printed + string(written); control.MatchString(all) {
			t.Errorf("%s: %q is in\n%s", format, control.FindString(all), all)
		}
		for _, want := range []string{"# Pet shop\n", "url: https://shop.example/v1\n", "query.api_key", "# Place an order\n", "match: POST /orders\n"} {
			if !strings.Contains(string(written), want) {
				t.Errorf("%s: %q is not in\n%s", format, want, written)
			}
		}
	}
}
