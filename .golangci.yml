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
    #   cmd > app > proxy, admin > compensation > dedupe > replay, policy, upstream > ledger, config, fingerprint
    # Each rule denies the whole module and allows what lies below, so a new package is out of reach
    # until it is given a place. A "$" keeps a package's sub-packages out. Tests may reach further.
    depguard:
      rules:
        fronts:
          files: ["${base-path}/proxy/**", "${base-path}/internal/ops/admin/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: a front imports only the engine and what lies below it}
            - {pkg: github.com/dgraph-io/badger, desc: only badgerstore knows Badger}
          allow:
            - github.com/idempotency-sidecar/sidecar/compensation
            - github.com/idempotency-sidecar/sidecar/config
            - github.com/idempotency-sidecar/sidecar/dedupe
            - github.com/idempotency-sidecar/sidecar/replay
            - github.com/idempotency-sidecar/sidecar/internal/ledger/backup
            - github.com/idempotency-sidecar/sidecar/internal/ops/explain
            - github.com/idempotency-sidecar/sidecar/internal/transport/mcp
            - github.com/idempotency-sidecar/sidecar/internal/transport/ca
            - github.com/idempotency-sidecar/sidecar/internal/ops/console
            - github.com/idempotency-sidecar/sidecar/internal/ops/journal
            - github.com/idempotency-sidecar/sidecar/internal/ledger$
            - github.com/idempotency-sidecar/sidecar/internal/route/payload
            - github.com/idempotency-sidecar/sidecar/internal/route/policy
            - github.com/idempotency-sidecar/sidecar/internal/transport/problem
            - github.com/idempotency-sidecar/sidecar/internal/sched
            - github.com/idempotency-sidecar/sidecar/internal/ledger/secret
            - github.com/idempotency-sidecar/sidecar/internal/ops/tape
            - github.com/idempotency-sidecar/sidecar/internal/ops/telemetry
            - github.com/idempotency-sidecar/sidecar/internal/ops/tracing
            - github.com/idempotency-sidecar/sidecar/internal/transport/upstream
            - github.com/idempotency-sidecar/sidecar/internal/route/scrub
            - github.com/idempotency-sidecar/sidecar/internal/transport/wire
        journal:
          files: ["${base-path}/internal/ops/journal/**", "${base-path}/internal/ops/console/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: the journal and the console lie below the fronts}
            - {pkg: github.com/dgraph-io/badger, desc: only badgerstore knows Badger}
          allow:
            - github.com/idempotency-sidecar/sidecar/dedupe
            - github.com/idempotency-sidecar/sidecar/internal/route/fingerprint
            - github.com/idempotency-sidecar/sidecar/internal/ledger$
            - github.com/idempotency-sidecar/sidecar/internal/route/payload
            - github.com/idempotency-sidecar/sidecar/internal/route/policy
            - github.com/idempotency-sidecar/sidecar/internal/transport/problem
            - github.com/idempotency-sidecar/sidecar/internal/sched
            - github.com/idempotency-sidecar/sidecar/internal/route/scrub
            - github.com/idempotency-sidecar/sidecar/internal/transport/wire
        engine:
          files: ["${base-path}/compensation/**", "${base-path}/dedupe/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: the engine knows neither its fronts nor its store}
            - {pkg: github.com/valyala/fasthttp, desc: only the proxy and the upstream sender know fasthttp}
            - {pkg: github.com/dgraph-io/badger, desc: only badgerstore knows Badger}
          allow:
            - github.com/idempotency-sidecar/sidecar/config
            - github.com/idempotency-sidecar/sidecar/dedupe
            - github.com/idempotency-sidecar/sidecar/replay
            - github.com/idempotency-sidecar/sidecar/internal/ledger$
            - github.com/idempotency-sidecar/sidecar/internal/route/policy
            - github.com/idempotency-sidecar/sidecar/internal/transport/problem
            - github.com/idempotency-sidecar/sidecar/internal/sched
            - github.com/idempotency-sidecar/sidecar/internal/ops/tracing
            - github.com/idempotency-sidecar/sidecar/internal/transport/upstream
            - github.com/idempotency-sidecar/sidecar/internal/route/fingerprint
            - github.com/idempotency-sidecar/sidecar/internal/route/payload
            - github.com/idempotency-sidecar/sidecar/internal/route/scrub
            - github.com/idempotency-sidecar/sidecar/internal/transport/wire
        replay:
          files: ["${base-path}/replay/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: replay lies below the engine}
            - {pkg: github.com/valyala/fasthttp, desc: only the proxy and the upstream sender know fasthttp}
            - {pkg: github.com/dgraph-io/badger, desc: only badgerstore knows Badger}
          allow:
            - github.com/idempotency-sidecar/sidecar/internal/route/payload
            - github.com/idempotency-sidecar/sidecar/internal/transport/upstream
            - github.com/idempotency-sidecar/sidecar/internal/transport/wire
        mcp:
          files: ["${base-path}/internal/transport/mcp/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: mcp only translates}
          allow:
            - github.com/idempotency-sidecar/sidecar/internal/route/payload
            - github.com/idempotency-sidecar/sidecar/internal/transport/problem
            - github.com/idempotency-sidecar/sidecar/internal/transport/upstream
            - github.com/idempotency-sidecar/sidecar/internal/transport/wire
        upstream:
          files: ["${base-path}/internal/transport/upstream/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: the sender lies below the engine}
            - {pkg: github.com/dgraph-io/badger, desc: only badgerstore knows Badger}
          allow:
            - github.com/idempotency-sidecar/sidecar/internal/transport/wire
        policy:
          files: ["${base-path}/internal/route/policy/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: policy is pure}
            - {pkg: github.com/valyala/fasthttp, desc: only the proxy and the upstream sender know fasthttp}
            - {pkg: github.com/dgraph-io/badger, desc: only badgerstore knows Badger}
          allow:
            - github.com/idempotency-sidecar/sidecar/config
            - github.com/idempotency-sidecar/sidecar/internal/route/fingerprint
            - github.com/idempotency-sidecar/sidecar/internal/route/payload
            - github.com/idempotency-sidecar/sidecar/internal/transport/problem
            - github.com/idempotency-sidecar/sidecar/internal/route/headers
            - github.com/idempotency-sidecar/sidecar/internal/route/scrub
            - github.com/idempotency-sidecar/sidecar/internal/transport/wire
        ledger:
          files: ["${base-path}/internal/ledger/*.go", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: the ledger lies at the bottom}
            - {pkg: github.com/valyala/fasthttp, desc: only the proxy and the upstream sender know fasthttp}
            - {pkg: github.com/dgraph-io/badger, desc: only badgerstore knows Badger}
          allow:
            - github.com/idempotency-sidecar/sidecar/internal/sched
            - github.com/idempotency-sidecar/sidecar/internal/ledger/secret
            - github.com/idempotency-sidecar/sidecar/internal/transport/wire
        stores:
          files: ["${base-path}/internal/ledger/*/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: a store knows only the ledger}
            - {pkg: github.com/valyala/fasthttp, desc: only the proxy and the upstream sender know fasthttp}
          allow:
            - github.com/idempotency-sidecar/sidecar/internal/store/datadir
            - github.com/idempotency-sidecar/sidecar/internal/store/durable
            - github.com/idempotency-sidecar/sidecar/internal/ledger
        fingerprint:
          files: ["${base-path}/internal/route/fingerprint/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: fingerprint lies at the bottom}
            - {pkg: github.com/valyala/fasthttp, desc: only the proxy and the upstream sender know fasthttp}
            - {pkg: github.com/dgraph-io/badger, desc: only badgerstore knows Badger}
          allow:
            - github.com/idempotency-sidecar/sidecar/internal/route/payload
            - github.com/idempotency-sidecar/sidecar/internal/transport/wire
        secrets:
          files: ["${base-path}/internal/route/scrub/**", "${base-path}/internal/route/headers/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: the header sorting and the scrubber lie at the bottom}
          allow:
            - github.com/idempotency-sidecar/sidecar/internal/route/headers
            - github.com/idempotency-sidecar/sidecar/internal/route/payload
            - github.com/idempotency-sidecar/sidecar/internal/transport/wire
        config:
          files: ["${base-path}/config/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: config lies at the bottom}
            - {pkg: github.com/valyala/fasthttp, desc: only the proxy and the upstream sender know fasthttp}
            - {pkg: github.com/dgraph-io/badger, desc: only badgerstore knows Badger}
        bench:
          files: ["${base-path}/bench/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/idempotency-sidecar/sidecar, desc: the bench drives the binary from outside}
            - {pkg: github.com/dgraph-io/badger, desc: only badgerstore knows Badger}
          allow:
            - github.com/idempotency-sidecar/sidecar/internal/testing/launch
            - github.com/idempotency-sidecar/sidecar/internal/cli/terminal
            - github.com/idempotency-sidecar/sidecar/bench/internal/report
