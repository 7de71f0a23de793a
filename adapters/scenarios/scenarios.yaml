# Both packages must pass these. integration/scenarios_test.go gives each program to play.py and to play.mjs, under `sidecar run`.
#
# A program prints the outcome of each post, the class of each error that it catches, and the state in which each run ends.
# `upstream` is every request that must arrive. The upstream answers with the status in a body's field `status`.
config: |
  routes:
    - {name: charge, match: POST /charges, undo: {request: "DELETE /charges/${response.body.id}"}}
    - {name: payout, match: POST /payouts}
    - {name: mail, match: POST /mails, defer: true}
    - {name: refund, match: POST /refunds, approval: true, wait: 1ms}

scenarios:
  a run that succeeds is committed, and sends what it deferred:
    program:
      - run: r
        do: [{post: /mails}, {post: /charges}, {post: /charges}]
    prints: [deferred, executed, replayed, r committed]
    upstream: [POST /charges, POST /mails]

  an error undoes the run, and goes on:
    program:
      - catch: [{run: r, do: [{post: /charges}, {post: /mails}, {throw: Fatal}]}]
    prints: [executed, deferred, r undone, Fatal]
    upstream: [POST /charges, DELETE /charges/1]

  equal calls in two runs are two effects:
    program:
      - {run: a, do: [{post: /charges}]}
      - {run: b, do: [{post: /charges}]}
    prints: [executed, a committed, executed, b committed]
    upstream: [POST /charges, POST /charges]

  each step has its own effect, and a step that comes again is a retry:
    program:
      - run: r
        do:
          - {step: night 1, do: [{post: /charges}]}
          - {step: "nuit 2 é/%", do: [{post: /charges}]}
          - {step: night 1, do: [{post: /charges}]}
    prints: [executed, executed, replayed, r committed]
    upstream: [POST /charges, POST /charges]

  work that runs at the same time stays in the run:
    program:
      - catch:
          - run: r
            do:
              - together: [{post: /charges}]
              - {throw: Fatal}
    prints: [executed, r undone, Fatal]
    upstream: [POST /charges, DELETE /charges/1]

  a block inside another of the same id ends nothing:
    program:
      - catch: [{run: r, do: [{run: r, do: [{post: /charges}]}, {throw: Fatal}]}]
    prints: [executed, r open, r undone, Fatal]
    upstream: [POST /charges, DELETE /charges/1]

  an error that abort_on does not name leaves the run open, and a reworded call of the next block is refused:
    program:
      - catch:
          - {run: r, abort_on: Fatal, do: [{post: /charges, body: {order: 7, note: Arrived damaged}}, {throw: Passing}]}
      - run: r
        do:
          - catch: [{post: /charges, body: {order: 7, note: It arrived damaged}, raise: true}]
    prints: [executed, r open, Passing, possible-duplicate, PossibleDuplicate, r committed]
    upstream: [POST /charges]

  a repeat is one more effect, however often it is retried:
    program:
      - run: r
        do:
          - {post: /charges}
          - repeat: [{post: /charges}, {post: /charges}]
    prints: [executed, executed, replayed, r committed]
    upstream: [POST /charges, POST /charges]

  an unknown call is never committed:
    program:
      - catch: [{run: r, do: [{post: /charges, body: {status: 502}}, {post: /mails}]}]
    prints: [unknown, deferred, r open, RunIncomplete]
    upstream: [POST /charges]

  an unknown outcome does not abort:
    program:
      - catch:
          - {run: r, do: [{post: /charges}, {post: /payouts, body: {status: 502}}, {post: /payouts, body: {status: 502}, raise: true}]}
    prints: [executed, unknown, outcome-unknown, r open, OutcomeUnknown]
    upstream: [POST /charges, POST /payouts]

  nothing deferred follows a failed call:
    program:
      - catch: [{run: r, do: [{post: /charges, body: {status: 403}}, {post: /mails}]}]
    prints: [rejected, deferred, r open, RunIncomplete]
    upstream: [POST /charges]

  unless the run is partial:
    program:
      - {run: r, partial: true, do: [{post: /charges, body: {status: 403}}, {post: /mails}]}
    prints: [rejected, deferred, r committed]
    upstream: [POST /charges, POST /mails]

  a 404 and a corrected call do not hold a commit up:
    program:
      - run: r
        do: [{post: /payouts, body: {status: 404}}, {post: /charges, body: {status: 422}}, {post: /charges}, {post: /mails}]
    prints: [rejected, rejected, executed, deferred, r committed]
    upstream: [POST /payouts, POST /charges, POST /charges, POST /mails]

  a call that waits for approval leaves the run open, also if the block then fails:
    program:
      - {run: a, do: [{post: /charges}, {post: /refunds}]}
      - catch: [{run: b, do: [{post: /refunds}, {throw: Fatal}]}]
    prints: [executed, approval-pending, a open, approval-pending, b open, Fatal]
    upstream: [POST /charges]

  a block in a closed run raises:
    program:
      - {run: r, do: [{post: /charges}]}
      - catch: [{run: r, do: [{post: /charges}, {post: /payouts}]}]
    prints: [executed, r committed, replayed, run-closed, r committed, RunClosed]
    upstream: [POST /charges]

  a restart sends what was undone, and replays what stands:
    program:
      - catch: [{run: r, restart: true, do: [{post: /payouts}, {post: /charges}, {throw: Fatal}]}]
      - {run: r, restart: true, do: [{post: /payouts}, {post: /charges}]}
    prints: [executed, executed, r undone, Fatal, replayed, executed, r committed]
    upstream: [POST /payouts, POST /charges, DELETE /charges/2, POST /charges]

  a stuck commit raises:
    program:
      - catch: [{run: r, do: [{post: /mails, body: {status: 400}}]}]
    prints: [deferred, r stuck, RunStuck]
    upstream: [POST /mails]
