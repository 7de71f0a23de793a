# The travel saga with a card payment, for `sidecar demo --console`. The urls are replaced by those of the built-in services.
upstreams:
  finance:  {url: "http://127.0.0.1:9000/finance"}
  hotel:    {url: "http://127.0.0.1:9000/hotel"}
  payments: {url: "http://127.0.0.1:9000/payments"}
  mail:     {url: "http://127.0.0.1:9000/mail"}

routes:
  - name: freeze-budget
    upstream: finance
    match: POST /freezes
    wait: 0s
    approval:
      when: request.body.amount > 10000
    undo:
      request: DELETE /freezes/${response.body.id}

  - name: book-hotel
    upstream: hotel
    match: POST /bookings
    mark:
      body.reference: ${effect.key}
    lookup:
      request: GET /bookings?reference=${effect.key}
      found: size(lookup.body.items) > 0
      result: lookup.body.items[0]
      status: 201
    undo:
      request: DELETE /bookings/${response.body.id}

  - name: charge-card
    upstream: payments
    match: POST /charges
    key: required
    undo:
      request: POST /refunds
      body: {charge: "${response.body.id}"}

  - name: send-mail
    upstream: mail
    match: POST /messages
    defer: true
