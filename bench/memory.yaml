# The sidecar of `sidecar bench memory`.
upstreams:
  bench:
    url: {{.URL}}
  tools:
    protocol: mcp
    url: {{.URL}}/mcp

routes:
  - name: plain
    upstream: bench
    match: POST /plain/{call}

  - name: marked
    upstream: bench
    match: POST /marked/{call}
    mark:
      body.mark: ${effect.id}

  - name: parsed
    upstream: bench
    match: POST /parsed/{call}
    when: request.body.kind == "order"

  - name: tool
    upstream: tools
    match: tool order
