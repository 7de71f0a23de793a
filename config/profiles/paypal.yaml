# Orders, authorizations, captures, refunds, payouts, invoices, subscriptions
#
# There is no lookup: an order shows that it was captured, but not by whom. A second send under the
# same PayPal-Request-Id settles an unknown call instead.
upstreams:
  paypal:
    url: https://api-m.paypal.com   # the sandbox is https://api-m.sandbox.paypal.com
    # A token does not say whose it is. With one merchant, `single` lets a retry bring a new token.
    tenant: strict
    credentials: [header.PayPal-Auth-Assertion]
    carry_headers: [PayPal-Partner-Attribution-Id]

defaults:
  key: auto
  key_header: PayPal-Request-Id
  upstream_key: {header: PayPal-Request-Id, ttl: 6h}
  outcome:
    unknown: response.status == 409 || response.status >= 500   # 409: an earlier request is still under way
    done: response.status in [200, 201] && (has(response.body.id) || has(response.body.batch_header))

routes:
  # PayPal demands a key of an order that pays at once. One with no key moves no money until a buyer
  # approves it, and two alike may be for two buyers, so it passes through.
  - name: paypal.order
    match: POST /v2/checkout/orders
    when: "'paypal-request-id' in request.headers"
    undo: &release
      read: GET /v2/checkout/orders/${response.body.id}
      # Only money that this very call took or held is given back. A person must decide about the
      # rest, about an order with several payees, and about a platform's fees.
      require: >-
        size(current.body.purchase_units) == 1 && current.body.purchase_units.all(u,
        size(u.?payment_instruction.?platform_fees.orValue([])) == 0
        && (u.?payments.?captures.orValue([]).all(c, c.status in ['REFUNDED', 'DECLINED', 'FAILED'])
        || response.body.status == 'COMPLETED' && current.body.intent == 'CAPTURE' && size(u.payments.captures) == 1)
        && (u.?payments.?authorizations.orValue([]).all(a, !(a.status in ['CREATED', 'PENDING', 'PARTIALLY_CAPTURED']))
        || response.body.status == 'COMPLETED' && size(u.payments.authorizations) == 1))
      repeatable: true
      retry: &in-progress undo.status == 409   # an earlier request has not finished
      steps:
        - when: current.body.purchase_units[0].?payments.?captures.orValue([]).exists(c, !(c.status in ['REFUNDED', 'DECLINED', 'FAILED']))
          request: POST /v2/payments/captures/${current.body.purchase_units[0].payments.captures[0].id}/refund
          body: {}   # with no amount it refunds what is left, so never too much
          done: &refunded >-
            undo.status in [200, 201] && undo.body.status in ['COMPLETED', 'PENDING']
            || undo.status == 422 && undo.body.details.exists(d, d.issue == 'CAPTURE_FULLY_REFUNDED')
        - when: current.body.purchase_units[0].?payments.?authorizations.orValue([]).exists(a, a.status in ['CREATED', 'PENDING', 'PARTIALLY_CAPTURED'])
          request: POST /v2/payments/authorizations/${current.body.purchase_units[0].payments.authorizations[0].id}/void
          headers: {Content-Type: application/json}
          done: undo.status in [200, 204] || undo.status == 422 && undo.body.details.exists(d, d.issue == 'PREVIOUSLY_VOIDED')

  - name: paypal.capture-order
    match: POST /v2/checkout/orders/{id}/capture
    undo: *release

  - name: paypal.authorize-order
    match: POST /v2/checkout/orders/{id}/authorize
    undo: *release

  - name: paypal.capture
    match: POST /v2/payments/authorizations/{id}/capture
    undo:
      read: GET /v2/payments/captures/${response.body.id}
      require: size(current.body.?seller_receivable_breakdown.?platform_fees.orValue([])) == 0
      when: "!(current.body.status in ['REFUNDED', 'DECLINED', 'FAILED'])"
      request: POST /v2/payments/captures/${response.body.id}/refund
      body: {}
      done: *refunded
      repeatable: true
      retry: *in-progress

  # These happen once, and are not undone.
  - name: paypal.refund
    match: POST /v2/payments/captures/{id}/refund
    upstream_key: {header: PayPal-Request-Id, ttl: 45d}

  - name: paypal.payout
    match: POST /v1/payments/payouts
    upstream_key: {header: PayPal-Request-Id, ttl: 30d}

  # Extended routes. With `unmatched: guard` or `deny`, only those that your config names apply.

  # The Invoicing API documents no PayPal-Request-Id, so a person settles an unknown create.
  - name: paypal.invoice
    match: POST /v2/invoicing/invoices
    upstream_key: null
    outcome:
      unknown: &in-doubt response.status == 409 || response.status >= 500
      done: response.status in [200, 201] && (has(response.body.id) || has(response.body.href))

  - name: paypal.invoice-send
    match: POST /v2/invoicing/invoices/{id}/send
    upstream_key: null
    on_unknown: retry   # PayPal documents that a second send of an invoice has no effect
    outcome: &accepted
      unknown: *in-doubt
      done: response.status in [200, 202]

  # Outside a run, two equal subscriptions that name no buyer may be for two people, so they pass through.
  - name: paypal.subscription
    match: POST /v1/billing/subscriptions
    when: >-
      run != '' || 'paypal-request-id' in request.headers
      || type(request.body) == map && (has(request.body.subscriber) || has(request.body.custom_id))
    upstream_key: {header: PayPal-Request-Id, ttl: 72h}

  - name: paypal.subscription-capture
    match: POST /v1/billing/subscriptions/{id}/capture
    upstream_key: {header: PayPal-Request-Id, ttl: 72h}
    outcome: *accepted
