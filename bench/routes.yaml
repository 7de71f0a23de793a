# What `sidecar bench` needs in a sidecar's config.
upstreams:
  bench:
    url: {{.URL}}
{{- if .CA}}
    tls: {ca: {{printf "%q" .CA}}}
{{- end}}

routes:
  - name: bench-order
    upstream: bench
    match: POST /orders
    ttl: {{.TTL}}
    window: {{.TTL}}

  - name: bench-undoable-order
    upstream: bench
    match: POST /undoable-orders
    ttl: {{.TTL}}
    undo:
      request: DELETE /undoable-orders/${response.body.order}

  - name: bench-freeze
    upstream: bench
    match: POST /freezes
    ttl: {{.TTL}}
    undo:
      request: DELETE /freezes/${response.body.trip}
      order: any

  - name: bench-flight
    upstream: bench
    match: POST /flights
    ttl: {{.TTL}}
    undo:
      request: DELETE /flights/${response.body.trip}

  - name: bench-mail
    upstream: bench
    match: POST /mails
    ttl: {{.TTL}}
    defer: true

  - name: bench-hotel
    upstream: bench
    match: POST /hotels
    ttl: {{.TTL}}
    timeout: {{.HotelTimeout}}
    lookup:
      request: GET /hotels/${request.body.trip}
      found: lookup.status == 200
      absent: lookup.status == 404
      status: 201
      owned: true
      settle: {{.HotelTimeout}}
    undo:
      request: DELETE /hotels/${response.body.trip}
