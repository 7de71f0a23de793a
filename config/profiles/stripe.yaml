# Payments, refunds, transfers, payouts, subscriptions, invoices, customers, Checkout, meter events, API v2
#
# Updates in API v1, and reads that go as POST, match no route and pass through.
upstreams:
  stripe:
    url: https://api.stripe.com
    tenant: strict
    carry_headers: [Stripe-Account, Stripe-Context, Stripe-Version]

defaults:
  key: auto
  fingerprint:
    headers: [Stripe-Account, Stripe-Context]
  outcome:
    unknown: response.status >= 500
    done: response.status == 200 && has(response.body.id)

routes:
  # Stripe's SDKs make up a key for each call, so a key of that shape says nothing about a retry.
  - &charge
    name: stripe.charge
    match: POST /v1/charges
    <<: &made-up-key
      when: &key-is-made-up >-
        request.headers[?'idempotency-key'].orValue('').matches(
        '^$|^(stripe-node-retry-)?[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$|^[0-9]{19}_[\\w-]{6}$')
      generated_keys: true
      # The first call's key still goes to Stripe, also on a second send. If it was a stored key after
      # all, and comes again in another run, Stripe then refuses the call and does not charge twice.
      mark:
        header.Idempotency-Key: ${request.headers[?'idempotency-key'].orValue(effect.key)}
        # Stripe allows 50 metadata keys. A call with no room for the mark cannot be looked up.
        body.metadata[sidecar_key]: &key-if-it-fits >-
          ${request.body == null || type(request.body) == map
          && size(request.body.filter(k, k.startsWith('metadata[') && k != 'metadata[sidecar_key]')) >= 50 ? omit() : effect.key}
      upstream_key: {field: "metadata[sidecar_key]", ttl: 24h, replay_header: Idempotent-Replayed}
    # There is no `absent`: Stripe may complete a call long after it answered 500. A declined payment
    # is listed too, and must not come back as a success.
    lookup: &listing
      request: GET /v1/${request.path.split('/')[2]}?limit=100&created%5Bgt%5D=${int(effect.sent_at) - 300}
      found: >-
        lookup.body.data.exists(o, o.?metadata.?sidecar_key.orValue('') == effect.key
        && !(has(o.status) && o.status == 'failed') && !(has(o.last_payment_error) && o.last_payment_error != null))
      result: lookup.body.data.filter(o, o.?metadata.?sidecar_key.orValue('') == effect.key)[0]
      next_page:
        when: lookup.body.?has_more.orValue(false)
        query: {starting_after: "${lookup.body.data[size(lookup.body.data) - 1].id}"}
    undo:
      read: GET /v1/charges/${response.body.id}
      # A person must decide who pays back money that went on to a connected account.
      require: >-
        ['transfer_data', 'application_fee_amount'].all(f, !(f in current.body) || current.body[f] == null)
      when: current.body.status != 'failed' && !current.body.refunded
      request: POST /v1/refunds
      form: {charge: "${response.body.id}"}   # with no amount it refunds what is left, so never too much
      repeatable: true
      retry: &in-progress undo.status == 409   # an earlier try under this key has not finished
      done: &refunded >-
        undo.status == 200 && undo.body.status in ['succeeded', 'pending']
        || undo.status == 400 && undo.body.error.code == 'charge_already_refunded'

  # Any other key is the caller's own choice, and is honoured.
  - name: stripe.charge.keyed
    <<:
      - &chosen-key
        when: "'idempotency-key' in request.headers"
        generated_keys: false
        mark: {"body.metadata[sidecar_key]": *key-if-it-fits}
        upstream_key: &key-header {header: Idempotency-Key, ttl: 24h, replay_header: Idempotent-Replayed}
      - *charge

  - &payment
    name: stripe.payment-intent
    match: POST /v1/payment_intents
    <<: *made-up-key
    outcome:
      unknown: response.status >= 500
      # A declined payment still creates its intent, which can be confirmed with another card.
      partial: response.status == 402 && type(response.body) == map && response.body.?error.?payment_intent.?id.hasValue()
      done: response.status == 200 && has(response.body.id)
    lookup: *listing
    undo:
      read: GET /v1/payment_intents/${response.body.?error.?payment_intent.orValue(response.body).id}
      require: >-
        current.body.status != 'succeeded'
        || ['transfer_data', 'application_fee_amount'].all(f, !(f in current.body) || current.body[f] == null)
      repeatable: true
      retry: *in-progress
      steps:
        - when: "!(current.body.status in ['succeeded', 'canceled'])"
          request: POST /v1/payment_intents/${response.body.?error.?payment_intent.orValue(response.body).id}/cancel
        - when: current.body.status == 'succeeded'
          request: POST /v1/refunds
          form: {payment_intent: "${response.body.?error.?payment_intent.orValue(response.body).id}"}
          done: *refunded
  - {name: stripe.payment-intent.keyed, <<: [*chosen-key, *payment]}

  # These can rightly be sent twice alike, and Stripe takes the money once. They are only recorded, so
  # that an abort lists them; it refunds a payment only if the run also created it.
  - {name: stripe.confirm, match: "POST /v1/payment_intents/{id}/confirm", key: none, on_unknown: retry}
  - {name: stripe.capture-charge, match: "POST /v1/charges/{id}/capture", key: none, on_unknown: retry}
  - name: stripe.capture
    match: POST /v1/payment_intents/{id}/capture
    when: request.body == null || !(request.body.?final_capture.orValue('') in ['false', 'False'])
    key: none
    on_unknown: retry
  # A capture that is not final would take the money again.
  - &part {name: stripe.capture-part, match: "POST /v1/payment_intents/{id}/capture", <<: *made-up-key}
  - {name: stripe.capture-part.keyed, <<: [*chosen-key, *part]}

  - &item
    name: stripe.invoice-item
    match: POST /v1/invoiceitems
    <<: *made-up-key
    lookup: *listing
    undo:   # Stripe refuses once the item is on a final invoice
      request: DELETE /v1/invoiceitems/${response.body.id}
      retry: *in-progress
  - {name: stripe.invoice-item.keyed, <<: [*chosen-key, *item]}

  # These happen once, and are not undone.
  - &refund {name: stripe.refund, match: POST /v1/refunds, lookup: *listing, <<: *made-up-key}
  - {name: stripe.refund.keyed, <<: [*chosen-key, *refund]}
  - &transfer {name: stripe.transfer, match: POST /v1/transfers, lookup: *listing, <<: *made-up-key}
  - {name: stripe.transfer.keyed, <<: [*chosen-key, *transfer]}
  - &payout {name: stripe.payout, match: POST /v1/payouts, lookup: *listing, <<: *made-up-key}
  - {name: stripe.payout.keyed, <<: [*chosen-key, *payout]}
  - &subscription {name: stripe.subscription, match: POST /v1/subscriptions, lookup: *listing, <<: *made-up-key}
  - {name: stripe.subscription.keyed, <<: [*chosen-key, *subscription]}

  # A second customer would make the charge that follows look new. Two blank ones, though, are two people.
  - {name: stripe.blank-customer, match: POST /v1/customers, when: request.body == null, key: none, on_unknown: retry}
  - &customer {name: stripe.customer, match: POST /v1/customers, lookup: *listing, <<: *made-up-key}
  - {name: stripe.customer.keyed, <<: [*chosen-key, *customer]}

  # Extended routes. With `unmatched: guard` or `deny`, only those that your config names apply.

  # These happen once, and are not undone.
  - &invoice {name: stripe.invoice, match: POST /v1/invoices, lookup: *listing, <<: *made-up-key}
  - {name: stripe.invoice.keyed, <<: [*chosen-key, *invoice]}
  - &credit-note {name: stripe.credit-note, match: POST /v1/credit_notes, lookup: *listing, <<: *made-up-key}
  - {name: stripe.credit-note.keyed, <<: [*chosen-key, *credit-note]}
  - &top-up {name: stripe.top-up, match: POST /v1/topups, lookup: *listing, <<: *made-up-key}
  - {name: stripe.top-up.keyed, <<: [*chosen-key, *top-up]}
  - &charge-refund
    name: stripe.charge-refund
    match: POST /v1/charges/{id}/refunds
    <<: *made-up-key
    lookup: {<<: *listing, request: "GET /v1/refunds?limit=100&charge=${request.params.id}"}
  - {name: stripe.charge-refund.keyed, <<: [*chosen-key, *charge-refund]}
  - &reversal
    name: stripe.transfer-reversal
    match: POST /v1/transfers/{id}/reversals
    <<: *made-up-key
    lookup: {<<: *listing, request: "GET /v1/transfers/${request.params.id}/reversals?limit=100"}
  - {name: stripe.transfer-reversal.keyed, <<: [*chosen-key, *reversal]}
  - &balance
    name: stripe.balance-transaction
    match: POST /v1/customers/{id}/balance_transactions
    <<: *made-up-key
    lookup: {<<: *listing, request: "GET /v1/customers/${request.params.id}/balance_transactions?limit=100"}
  - {name: stripe.balance-transaction.keyed, <<: [*chosen-key, *balance]}
  - &link
    name: stripe.payment-link
    match: POST /v1/payment_links
    <<: *made-up-key
    lookup: {<<: *listing, request: "GET /v1/payment_links?limit=100"}
  - {name: stripe.payment-link.keyed, <<: [*chosen-key, *link]}

  # Outside a run, two equal sessions that name no buyer may be for two people, so any key is honoured.
  - &checkout
    name: stripe.checkout-session
    match: POST /v1/checkout/sessions
    <<: *made-up-key
    when: >-
      !('idempotency-key' in request.headers)
      || request.headers['idempotency-key'].matches('^(stripe-node-retry-)?[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$|^[0-9]{19}_[\\w-]{6}$')
      && (run != '' || type(request.body) == map && ['customer', 'customer_email', 'client_reference_id'].exists(f, f in request.body))
    lookup: {<<: *listing, request: "GET /v1/checkout/sessions?limit=100&created%5Bgt%5D=${int(effect.sent_at) - 300}"}
    undo:
      read: GET /v1/checkout/sessions/${response.body.id}
      require: current.body.status in ['open', 'expired']   # a person decides about one that the buyer has completed
      when: current.body.status == 'open'
      request: POST /v1/checkout/sessions/${response.body.id}/expire
      repeatable: true
      retry: *in-progress
  - {name: stripe.checkout-session.keyed, <<: [*chosen-key, *checkout]}

  # These take no metadata, so they have no lookup. The caller's key goes to Stripe, or else the sidecar's.
  - &pay
    name: stripe.invoice-pay
    match: POST /v1/invoices/{id}/pay
    <<: &made-up-key-unmarked
      when: *key-is-made-up
      generated_keys: true
      mark: &callers-key-first
        header.Idempotency-Key: "${'idempotency-key' in request.headers ? omit() : effect.key}"
      upstream_key: *key-header
  - name: stripe.invoice-pay.keyed
    <<:
      - &chosen-key-unmarked {when: "'idempotency-key' in request.headers", generated_keys: false, mark: null}
      - *pay
  - &send {name: stripe.invoice-send, match: "POST /v1/invoices/{id}/send", <<: *made-up-key-unmarked}
  - {name: stripe.invoice-send.keyed, <<: [*chosen-key-unmarked, *send]}

  # Two equal events with no identifier may both be real usage, so there any key is honoured.
  - &meter-event
    name: stripe.meter-event
    match: POST /{version}/billing/meter_events
    <<: *made-up-key-unmarked
    when: "!('idempotency-key' in request.headers) || type(request.body) == map && has(request.body.identifier)"
    key: derived
    generated_keys: false
    upstream_key: {header: Idempotency-Key, ttl: 24h}
    outcome:
      unknown: response.status >= 500
      done: response.status == 200 && has(response.body.identifier)
  - {name: stripe.meter-event.keyed, key: auto, <<: [*chosen-key-unmarked, *meter-event]}

  # API v2 keeps a key for 30 days, and runs a failed request again. A POST to a collection creates
  # something. Links, sessions and tokens expire or work once, so they must not be replayed.
  - &v2-create
    name: stripe.v2-create
    match: POST /v2/{path...}
    <<: *made-up-key-unmarked
    when: >-
      request.path.matches('/[a-z_]+s$') && !request.path.matches('(link|session|token)s$')
      && request.headers[?'idempotency-key'].orValue('').matches(
      '^$|^(stripe-node-retry-)?[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$|^[0-9]{19}_[\\w-]{6}$')
    upstream_key: &v2-key-header {header: Idempotency-Key, ttl: 30d}
    outcome: &v2-outcome
      unknown: response.status >= 500
      done: response.status in [200, 201, 202, 204]
  - name: stripe.v2-create.keyed
    when: request.path.matches('/[a-z_]+s$') && !request.path.matches('(link|session|token)s$')
    <<: [*chosen-key-unmarked, *v2-create]
  # "Disable, enable, disable" is no retry, so these are only recorded, and resent under their key if lost.
  - name: stripe.v2-update
    match: "* /v2/{path...}"
    key: none
    mark: *callers-key-first
    upstream_key: *v2-key-header
    outcome: *v2-outcome
