// Package adapters holds the source of the Python and TypeScript packages, which `sidecar run` loads into a program.
package adapters

import "embed"

// Source has no build products, so the binary builds with Go alone.
//
//go:embed python/bootstrap/*.py python/src/idempotency_sidecar/*.py python/src/idempotency_sidecar/*/*.py
var Source embed.FS
