version: "2"

run:
  build-tags: [integration]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, gocritic, misspell, unconvert]
  settings:
    # Imports point one way:
    #   cmd > cli > app > proxy > ops > compensation > dedupe > store > ledger > route > transport
    # Each rule denies the whole module and allows what lies below. A "$" keeps a package's sub-packages out.
    # Tests may reach further.
    depguard:
      rules:
        commands:
          files: ["${base-path}/cmd/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: "commands hold no logic"}
          allow:
            - github.com/idempotency-sidecar/sidecar/bench$
            - github.com/idempotency-sidecar/sidecar/config
            - github.com/idempotency-sidecar/sidecar/internal/app
            - github.com/idempotency-sidecar/sidecar/internal/cli
            - github.com/idempotency-sidecar/sidecar/internal/ledger
            - github.com/idempotency-sidecar/sidecar/internal/ops
            - github.com/idempotency-sidecar/sidecar/internal/route/payload
            - github.com/idempotency-sidecar/sidecar/internal/store/durable
            - github.com/idempotency-sidecar/sidecar/internal/transport
        cli:
          files: ["${base-path}/internal/cli/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: "a command reaches the engine only through app or the admin API"}
          allow:
            - github.com/idempotency-sidecar/sidecar/adapters
            - github.com/idempotency-sidecar/sidecar/compensation
            - github.com/idempotency-sidecar/sidecar/config
            - github.com/idempotency-sidecar/sidecar/internal/app
            - github.com/idempotency-sidecar/sidecar/internal/cli
            - github.com/idempotency-sidecar/sidecar/internal/ledger
            - github.com/idempotency-sidecar/sidecar/internal/ops/admin
            - github.com/idempotency-sidecar/sidecar/internal/ops/explain
            - github.com/idempotency-sidecar/sidecar/internal/ops/fault
            - github.com/idempotency-sidecar/sidecar/internal/ops/intercept
            - github.com/idempotency-sidecar/sidecar/internal/ops/tape
            - github.com/idempotency-sidecar/sidecar/internal/route
            - github.com/idempotency-sidecar/sidecar/internal/store
            - github.com/idempotency-sidecar/sidecar/internal/transport
        app:
          files: ["${base-path}/internal/app/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: "app lies below the commands"}
          allow:
            - github.com/idempotency-sidecar/sidecar/compensation
            - github.com/idempotency-sidecar/sidecar/config
            - github.com/idempotency-sidecar/sidecar/dedupe
            - github.com/idempotency-sidecar/sidecar/proxy
            - github.com/idempotency-sidecar/sidecar/internal/ledger
            - github.com/idempotency-sidecar/sidecar/internal/memory
            - github.com/idempotency-sidecar/sidecar/internal/ops
            - github.com/idempotency-sidecar/sidecar/internal/route
            - github.com/idempotency-sidecar/sidecar/internal/sched
            - github.com/idempotency-sidecar/sidecar/internal/store
            - github.com/idempotency-sidecar/sidecar/internal/transport
        proxy:
          files: ["${base-path}/proxy/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: "the proxy knows neither the ledger nor its store"}
          allow:
            - github.com/idempotency-sidecar/sidecar/compensation
            - github.com/idempotency-sidecar/sidecar/config
            - github.com/idempotency-sidecar/sidecar/dedupe
            - github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle
            - github.com/idempotency-sidecar/sidecar/internal/memory
            - github.com/idempotency-sidecar/sidecar/internal/ops/intercept
            - github.com/idempotency-sidecar/sidecar/internal/ops/journal
            - github.com/idempotency-sidecar/sidecar/internal/ops/tape
            - github.com/idempotency-sidecar/sidecar/internal/ops/telemetry
            - github.com/idempotency-sidecar/sidecar/internal/ops/tracing
            - github.com/idempotency-sidecar/sidecar/internal/route
            - github.com/idempotency-sidecar/sidecar/internal/sched
            - github.com/idempotency-sidecar/sidecar/internal/transport
        ops:
          files: ["${base-path}/internal/ops/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: "ops lies below the proxy, and knows no store"}
          allow:
            - github.com/idempotency-sidecar/sidecar/compensation
            - github.com/idempotency-sidecar/sidecar/config
            - github.com/idempotency-sidecar/sidecar/dedupe
            - github.com/idempotency-sidecar/sidecar/internal/failpoint
            - github.com/idempotency-sidecar/sidecar/internal/ledger
            - github.com/idempotency-sidecar/sidecar/internal/ops
            - github.com/idempotency-sidecar/sidecar/internal/route
            - github.com/idempotency-sidecar/sidecar/internal/sched
            - github.com/idempotency-sidecar/sidecar/internal/transport
        engine:
          files: ["${base-path}/compensation/**", "${base-path}/dedupe/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: "the engine knows neither its fronts nor its store"}
          allow:
            - github.com/idempotency-sidecar/sidecar/dedupe
            - github.com/idempotency-sidecar/sidecar/replay
            - github.com/idempotency-sidecar/sidecar/internal/failpoint
            - github.com/idempotency-sidecar/sidecar/internal/ledger
            - github.com/idempotency-sidecar/sidecar/internal/memory
            - github.com/idempotency-sidecar/sidecar/internal/ops/intercept
            - github.com/idempotency-sidecar/sidecar/internal/ops/tracing
            - github.com/idempotency-sidecar/sidecar/internal/route
            - github.com/idempotency-sidecar/sidecar/internal/sched
            - github.com/idempotency-sidecar/sidecar/internal/transport
        store:
          files: ["${base-path}/internal/store/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: "a store knows only the ledger"}
          allow:
            - github.com/idempotency-sidecar/sidecar/internal/ledger$
            - github.com/idempotency-sidecar/sidecar/internal/sched
            - github.com/idempotency-sidecar/sidecar/internal/store
        ledger:
          files: ["${base-path}/internal/ledger/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: "the ledger lies below the engine"}
          allow:
            - github.com/idempotency-sidecar/sidecar/internal/failpoint
            - github.com/idempotency-sidecar/sidecar/internal/ledger
            - github.com/idempotency-sidecar/sidecar/internal/memory
            - github.com/idempotency-sidecar/sidecar/internal/sched
            - github.com/idempotency-sidecar/sidecar/internal/store/durable
            - github.com/idempotency-sidecar/sidecar/internal/transport/bom
            - github.com/idempotency-sidecar/sidecar/internal/transport/wire
        lifecycle:
          files: ["${base-path}/internal/ledger/lifecycle/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: "the state machine is pure"}
            - {pkg: os, desc: "the state machine is pure"}
            - {pkg: io, desc: "the state machine is pure"}
            - {pkg: log, desc: "the state machine is pure"}
            - {pkg: sync, desc: "the state machine is pure"}
          allow:
            - github.com/idempotency-sidecar/sidecar/internal/failpoint
            - github.com/idempotency-sidecar/sidecar/internal/sched
        route:
          files: ["${base-path}/internal/route/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: "routes are pure"}
          allow:
            - github.com/idempotency-sidecar/sidecar/config
            - github.com/idempotency-sidecar/sidecar/internal/failpoint
            - github.com/idempotency-sidecar/sidecar/internal/route
            - github.com/idempotency-sidecar/sidecar/internal/transport/bom
            - github.com/idempotency-sidecar/sidecar/internal/transport/coding
            - github.com/idempotency-sidecar/sidecar/internal/transport/problem
            - github.com/idempotency-sidecar/sidecar/internal/transport/translate
            - github.com/idempotency-sidecar/sidecar/internal/transport/wire
        transport:
          files: ["${base-path}/internal/transport/**", "${base-path}/replay/**", "${base-path}/internal/ops/tracing/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: "transport knows nothing of routes or effects"}
          allow:
            - github.com/idempotency-sidecar/sidecar/internal/memory
            - github.com/idempotency-sidecar/sidecar/internal/route/fingerprint
            - github.com/idempotency-sidecar/sidecar/internal/route/payload
            - github.com/idempotency-sidecar/sidecar/internal/store/datadir
            - github.com/idempotency-sidecar/sidecar/internal/store/durable
            - github.com/idempotency-sidecar/sidecar/internal/transport
        memory:
          files: ["${base-path}/internal/memory/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: "the budget knows only the scheduler"}
          allow:
            - github.com/idempotency-sidecar/sidecar/internal/sched
        config:
          files: ["${base-path}/config/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: "config lies at the bottom"}
          allow:
            - github.com/idempotency-sidecar/sidecar/internal/transport/bom
        bench:
          files: ["${base-path}/bench/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: "the bench drives the binary from outside"}
          allow:
            - github.com/idempotency-sidecar/sidecar/bench
            - github.com/idempotency-sidecar/sidecar/internal/cli/terminal
            - github.com/idempotency-sidecar/sidecar/internal/testing/launch
        testing:
          files: ["${base-path}/internal/testing/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: "test support lies beside the commands"}
          allow:
            - github.com/idempotency-sidecar/sidecar/compensation
            - github.com/idempotency-sidecar/sidecar/config
            - github.com/idempotency-sidecar/sidecar/dedupe
            - github.com/idempotency-sidecar/sidecar/internal/ledger
            - github.com/idempotency-sidecar/sidecar/internal/ops
            - github.com/idempotency-sidecar/sidecar/internal/route
            - github.com/idempotency-sidecar/sidecar/internal/sched
            - github.com/idempotency-sidecar/sidecar/internal/testing
            - github.com/idempotency-sidecar/sidecar/internal/transport
        # A package that no rule above names imports nothing of the module, until it is given a place.
        leaves:
          files:
            - $all
            - "!$test"
            - "!${base-path}/cmd/**"
            - "!${base-path}/internal/cli/**"
            - "!${base-path}/internal/app/**"
            - "!${base-path}/proxy/**"
            - "!${base-path}/internal/ops/**"
            - "!${base-path}/compensation/**"
            - "!${base-path}/dedupe/**"
            - "!${base-path}/internal/store/**"
            - "!${base-path}/internal/ledger/**"
            - "!${base-path}/internal/route/**"
            - "!${base-path}/internal/transport/**"
            - "!${base-path}/replay/**"
            - "!${base-path}/internal/memory/**"
            - "!${base-path}/config/**"
            - "!${base-path}/adapters/**"
            - "!${base-path}/bench/**"
            - "!${base-path}/internal/testing/**"
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: "this package lies at the bottom"}
          allow:
            - github.com/idempotency-sidecar/sidecar/internal/failpoint
        wire:
          files: ["${base-path}/internal/transport/wire/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: "this package lies at the bottom"}
        fasthttp:
          files: [$all, "!$test", "!${base-path}/proxy/**", "!${base-path}/internal/transport/upstream/**", "!${base-path}/bench/**"]
          list-mode: lax
          deny:
            - {pkg: github.com/valyala/fasthttp, desc: "only the proxy and the sender know fasthttp"}
        badger:
          files: [$all, "!$test", "!${base-path}/internal/store/badger/**"]
          list-mode: lax
          deny:
            - {pkg: github.com/dgraph-io/badger, desc: "only its store knows Badger"}
