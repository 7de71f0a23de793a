package initconfig

import (
	"testing"

	"github.com/idempotency-sidecar/sidecar/config"
)

// A description is refused, or gives a config that is valid with and without its undos.
func FuzzDescriptions(f *testing.F) {
	f.Add(shop())
	f.Add(`{"swagger":"2.0","host":"a.test","paths":{"/a":{"post":{"responses":{"201":{"schema":{"$ref":"#/definitions/A"}}}}},"/a/{id}":{"delete":{}}},
"definitions":{"A":{"allOf":[{"$ref":"#/definitions/A"}],"properties":{"id":{}}}}}`)
	f.Fuzz(func(t *testing.T, description string) {
		draft, err := from(t, description, Options{})
		if err != nil {
			return
		}
		for _, text := range []string{draft.YAML, acceptUndos(draft.YAML)} {
			cfg, err := config.Parse("new", []byte(text))
			if err == nil {
				_, err = compile(cfg)
			}
			if err != nil {
				t.Fatalf("%v\n%s", err, text)
			}
		}
	})
}
