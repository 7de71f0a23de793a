# The simulator's routes: one for each way to key, settle and undo an effect.
# service.go keeps the assumptions that these settings make about the upstream, and guards.go adds the guards.
notify:
  url: http://pager.invalid/notices
upstreams:
  api:
    url: http://api.invalid
defaults:
  timeout: 400ms
  wait: 900ms
  ttl: 1h
  window: 1h
  mark:
    header.X-Effect: ${effect.id}
    header.X-Key: ${effect.key}
routes:
  - name: plain
    match: POST /plain
    key: [request.body.ref]
    undo: &delete
      request: DELETE /things/${response.body.id}
      attempts: 3

  - name: keyed
    match: POST /keyed
    key: required
    upstream_key: {header: Idempotency-Key, ttl: 3s, on_abort: resend}
    undo:
      request: POST /things/${response.body.id}/refund
      attempts: 3

  - name: looked
    match: POST /looked
    key: derived
    lookup: &lookup
      request: GET /things?key=${effect.key}
      found: size(lookup.body.items) > 0
      absent: lookup.status == 200 && size(lookup.body.items) == 0
      result: lookup.body.items[0]
      settle: 600ms
    undo:
      <<: *delete
      order: any

  - name: both
    match: POST /both
    key: [request.body.ref]
    upstream_key: {header: Idempotency-Key, ttl: 3s}
    lookup: *lookup
    outcome:
      rejected: response.status == 200 && response.body.?error.orValue("") == "invalid"
      done: has(response.body.id)
    undo:
      read: GET /things/${response.body.id}
      require: "!current.body.cancelled"
      steps:
        - request: POST /things/${response.body.id}/cancel
          repeatable: true
        - request: POST /things/${response.body.id}/refund

  - name: mail
    match: POST /mail
    when: "!has(request.body.draft)"

  - name: blind
    match: POST /blind
    key: [request.body.ref]
    on_unknown: retry
    undo: *delete

  - name: keyless
    match: POST /keyless
    key: none
    lookup: *lookup
    undo: *delete

  - name: price
    match: GET /price
    read: true
