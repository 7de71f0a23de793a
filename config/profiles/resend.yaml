# Mail: single, batch, scheduled, broadcasts
upstreams:
  resend:
    url: https://api.resend.com
    tenant: strict

defaults:
  key: auto
  upstream_key: {header: Idempotency-Key, ttl: 24h}
  outcome:
    # Another request with this key is under way, and will send the mail or not.
    unknown: response.status == 409 && response.body.name == 'concurrent_idempotent_requests'
    done: response.status in [200, 201] && (has(response.body.id) || has(response.body.data))

routes:
  - name: resend.email.scheduled
    match: POST /emails
    when: has(request.body.scheduled_at) && !(request.body.scheduled_at in [null, ''])
    undo:   # Resend refuses once the mail has gone
      request: POST /emails/${response.body.id}/cancel
      repeatable: true

  - name: resend.email
    match: POST /emails

  - name: resend.batch
    match: POST /emails/batch
    fingerprint:
      headers: [X-Batch-Validation]

  # Extended routes. With `unmatched: guard` or `deny`, only those that your config names apply.

  # Resend takes a key only for /emails, so a person settles an unknown broadcast.
  - {name: resend.broadcast, match: POST /broadcasts, upstream_key: null}
  - {name: resend.broadcast-send, match: "POST /broadcasts/{id}/send", upstream_key: null}
