listen: 127.0.0.1:8787
admin:
  listen: 127.0.0.1:8788
store:
  dir: ./sidecar-data
notify:
  url: ${env.OPS_WEBHOOK}

upstreams:
  finance:
    url: https://finance.example/api
    tenant: single
    unmatched: deny
  hotel:
    url: https://api.hotel.example

routes:
  - name: freeze-budget
    upstream: finance
    match: POST /departments/{dept}/freezes
    key: [request.body.trip_id]
    upstream_key: {header: Idempotency-Key, ttl: 24h}
    undo:
      request: DELETE /freezes/${response.body.id}
      order: any

  - name: book-hotel
    upstream: hotel
    match: POST /bookings
    timeout: 40s
    mark:
      body.reference: ${effect.key}
    outcome:
      done: response.status == 201 && has(response.body.id)
    lookup:
      request: GET /bookings?reference=${effect.key}
      found: size(lookup.body.items) > 0
      absent: lookup.status == 200 && size(lookup.body.items) == 0
      result: lookup.body.items[0]
      status: 201
      settle: 10s
    undo:
      request: POST /bookings/${response.body.id}/cancel
      body: {reasonCode: RUN_ABORTED, bookingId: "${response.body.id}"}
      repeatable: true

  - name: change-guest
    upstream: hotel
    match: PATCH /bookings/{id}
    before: GET /bookings/${request.params.id}
    undo:
      read: GET /bookings/${request.params.id}
      require: current.body.guest == request.body.guest
      request: PATCH /bookings/${request.params.id}
      body: {guest: "${before.body.guest}"}
