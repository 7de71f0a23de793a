# The routes of the seeds that reword, restart and repeat. None has a `key`.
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
  - name: held
    match: POST /held
  - name: found
    match: POST /found
    lookup:
      request: GET /things?key=${effect.key}
      found: size(lookup.body.items) > 0
      absent: lookup.status == 200 && size(lookup.body.items) == 0
      result: lookup.body.items[0]
      settle: 600ms
  - name: resent
    match: POST /resent
    upstream_key: {header: Idempotency-Key, ttl: 3s}
  - name: generated
    match: POST /generated
    generated_keys: true
  - name: lamp
    match: PATCH /lamps/{name}
  - name: widget
    match: POST /widgets
  - name: remove
    match: DELETE /widgets/{id}
