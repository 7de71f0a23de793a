openapi: 3.0.3
info:
  title: Idempotency sidecar admin API
  version: "1"
  description: >
    Look at effects and runs, and decide what the sidecar cannot. Every decision is recorded with
    who made it, when and why. A parameter or a field that a call does not know is refused.
    Each call's x-role is the lowest role that may make it, of viewer, approver and admin. A viewer may make any dry run.
servers:
  - url: http://127.0.0.1:8788
security:
  - token: []
paths:
  /v1/effects:
    get:
      operationId: listEffects
      x-role: viewer
      summary: List effects from the newest, or a run's in the run's order
      description: A page can be short, or empty, and still not be the last. Go on until `next` is null.
      parameters:
        - name: state
          in: query
          description: A state, or `contradicted` for the effects that have a `contradiction`.
          schema: {anyOf: [{$ref: "#/components/schemas/EffectState"}, {type: string, enum: [contradicted]}]}
        - {name: run, in: query, schema: {type: string}}
        - {name: route, in: query, description: A route's id or name., schema: {type: string}}
        - name: q
          in: query
          description: >
            A value in the effect's query, request or response, or whole words of one; or any part of its id, key, run, step,
            route or path. Case is ignored. Hidden values never match.
          schema: {type: string}
        - {name: match, in: query, description: "With `q`, the loosest kind of match to list.", schema: {type: string, enum: [whole, word, part], default: part}}
        - $ref: "#/components/parameters/cursor"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: A page of effects.
          content:
            application/json:
              schema:
                type: object
                required: [effects, next]
                properties:
                  effects: {type: array, items: {$ref: "#/components/schemas/Effect"}}
                  next: {type: string, nullable: true}
                  searched:
                    type: object
                    description: With `q`, how far this page has come.
                    required: [effects, unread]
                    properties:
                      effects: {type: integer, description: How many it has read.}
                      unread: {type: integer, description: "Those of them with a body that is too large to search, or cannot be decoded."}
                      reached: {type: string, format: date-time, description: When the last of them was claimed.}
        default: {$ref: "#/components/responses/Problem"}
  /v1/effects/{id}:
    parameters:
      - $ref: "#/components/parameters/id"
    get:
      operationId: showEffect
      x-role: viewer
      summary: Show an effect with its request and answer
      responses:
        "200": {$ref: "#/components/responses/Effect"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/effects/{id}/resolve:
    parameters:
      - $ref: "#/components/parameters/id"
    post:
      operationId: resolveEffect
      x-role: admin
      summary: Say what became of an effect
      description: >
        An unknown effect or a stuck send is `done` or `rejected`, a stuck or unconfirmed undo is `undone` or `kept`,
        and a contradicted effect is `checked`, which clears its `contradiction` and changes nothing else.
        A run that was stuck on the effect goes on. `kept` gives the undo up, and the effect is done again.
        `done` also corrects the answer of a recovered effect whose undo is stuck before it began, and vouches that the effect is the call's own.
        With `version`, `done` corrects the answer that a person gave for a done effect.
        A deferred effect that is `rejected` is dropped for good. An unknown one that is `unsent` is sent again.
        `undone` on a done effect records that it was reversed outside the sidecar. Nothing is sent, and its key is freed.
        Any other state gives `wrong-state`, and so does a change since `version` other than a lookup or a poll that showed nothing.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf:
                - $ref: "#/components/schemas/Decision"
                - type: object
                  required: [as]
                  properties:
                    as: {type: string, enum: [done, rejected, unsent, undone, kept, checked]}
                    verify: {type: boolean, description: "With `done`: give `bad-request` if the body is broken JSON, or the undo cannot be built from it."}
                    status: {type: integer, minimum: 200, maximum: 399, description: "With `done`: the status that retries get. Default 200."}
                    body:
                      description: "With `done`: the body that retries get, and that the undo is built from. A string is taken as the body's text."
                    version: {type: integer, description: The effect's version as it was seen.}
      responses:
        "200": {$ref: "#/components/responses/Effect"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/effects/{id}/approve:
    parameters:
      - $ref: "#/components/parameters/id"
    post:
      operationId: approveEffect
      x-role: approver
      summary: Let a held call through, or lift a denial
      description: >
        The call that is waiting, or its next retry, is sent if it has this fingerprint and comes before `approval.until`.
        An effect that neither waits for approval nor is denied, or is at another version, gives `wrong-state`.
      requestBody: {$ref: "#/components/requestBodies/Judgement"}
      responses:
        "200": {$ref: "#/components/responses/Effect"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/effects/{id}/deny:
    parameters:
      - $ref: "#/components/parameters/id"
    post:
      operationId: denyEffect
      x-role: approver
      summary: Refuse a held call
      description: >
        Calls with this fingerprint get `approval-denied`, under any key and in any run, for the route's `ttl`.
        An approval can be denied until it is used. Any other state, or another version, gives `wrong-state`.
      requestBody: {$ref: "#/components/requestBodies/Judgement"}
      responses:
        "200": {$ref: "#/components/responses/Effect"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/effects/{id}/repeat:
    parameters:
      - $ref: "#/components/parameters/id"
    post:
      operationId: repeatEffect
      x-role: admin
      summary: Let one repeat of an effect through
      description: >
        Nothing is sent. The next call that would be taken for the effect's retry or its duplicate is sent as a second effect.
        A call under the effect's own caller's key is still a retry. Allowing the repeat again changes nothing.
        An effect that is not done or deferred, has a business key, or is at another version gives `wrong-state`.
      requestBody: {$ref: "#/components/requestBodies/Judgement"}
      responses:
        "200":
          description: What was done.
          content:
            application/json:
              schema:
                type: object
                required: [effect, changed, detail]
                properties:
                  effect: {type: string}
                  changed: {type: boolean, description: It is false if a repeat had been allowed or made before.}
                  repeated_by: {type: string, description: "The second effect, if there is one."}
                  detail: {type: string}
        default: {$ref: "#/components/responses/Problem"}
  /v1/runs:
    get:
      operationId: listRuns
      x-role: viewer
      summary: List runs from the newest
      parameters:
        - name: state
          in: query
          description: A state, or `idle` for the open runs that have `idle_with`.
          schema: {anyOf: [{$ref: "#/components/schemas/RunState"}, {type: string, enum: [idle]}]}
        - {name: glance, in: query, description: Give each run its `glance`., schema: {type: boolean}}
        - $ref: "#/components/parameters/cursor"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: A page of runs.
          content:
            application/json:
              schema:
                type: object
                required: [runs, next]
                properties:
                  runs: {type: array, items: {$ref: "#/components/schemas/Run"}}
                  next: {type: string, nullable: true}
        default: {$ref: "#/components/responses/Problem"}
  /v1/runs/retry:
    parameters:
      - $ref: "#/components/parameters/wait"
    post:
      operationId: retryRuns
      x-role: admin
      summary: Retry each run that fits a filter
      description: The state is stuck by default, or undoing or committing. There is no force.
      parameters:
        - {name: dry_run, in: query, description: "List the runs, and change nothing.", schema: {type: boolean}}
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/BulkRequest"}
      responses:
        "200": {$ref: "#/components/responses/Bulk"}
        "202": {$ref: "#/components/responses/Bulk"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/runs/abort:
    parameters:
      - $ref: "#/components/parameters/wait"
    post:
      operationId: abortRuns
      x-role: admin
      summary: Abort each run that fits a filter
      description: The state is open by default, or idle. An empty filter is refused.
      parameters:
        - {name: dry_run, in: query, description: "List the runs, and change nothing.", schema: {type: boolean}}
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/BulkRequest"}
      responses:
        "200": {$ref: "#/components/responses/Bulk"}
        "202": {$ref: "#/components/responses/Bulk"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/runs/{run}:
    parameters:
      - $ref: "#/components/parameters/run"
    get:
      operationId: showRun
      x-role: viewer
      summary: Show a run with its effects
      responses:
        "200": {$ref: "#/components/responses/Run"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/runs/{run}/tape:
    parameters:
      - $ref: "#/components/parameters/run"
    get:
      operationId: exportTape
      x-role: viewer
      summary: Give a run as a HAR 1.2 file, with no credentials
      responses:
        "200":
          description: The tape
          content:
            application/json:
              schema: {type: object, required: [log], properties: {log: {type: object}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/runs/{run}/commit:
    parameters:
      - $ref: "#/components/parameters/run"
      - $ref: "#/components/parameters/wait"
    post:
      operationId: commitRun
      x-role: admin
      summary: Make a run final, and send what it deferred
      description: >
        While a call of the run waits for approval, this gives `approval-pending`. It gives `run-incomplete` with `calls`, and the run stays open,
        while an effect is being sent or is unknown, an approved call has not been sent, or the run has deferred effects and a failed call.
        A run that does not exist gives `not-found`.
      parameters:
        - {name: partial, in: query, description: Commit the run even if it is incomplete., schema: {type: boolean}}
        - {name: dry_run, in: query, description: "Show the plan, and change nothing.", schema: {type: boolean}}
      requestBody: {$ref: "#/components/requestBodies/Ending"}
      responses:
        "200":
          description: The run, which is committed or stuck; or with dry_run, the plan.
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/RunDetail"
                  - $ref: "#/components/schemas/Preview"
        "202": {$ref: "#/components/responses/Run"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/runs/{run}/abort:
    parameters:
      - $ref: "#/components/parameters/run"
      - $ref: "#/components/parameters/wait"
    post:
      operationId: abortRun
      x-role: admin
      summary: Undo a run, or show what that would do
      description: A run that does not exist gives `not-found`. A run that is aborted here cannot be restarted.
      parameters:
        - {name: dry_run, in: query, description: "Show the plan, and change nothing.", schema: {type: boolean}}
      requestBody: {$ref: "#/components/requestBodies/Ending"}
      responses:
        "200":
          description: The run, which is undone or stuck; or with dry_run, the plan.
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/RunDetail"
                  - $ref: "#/components/schemas/Preview"
        "202": {$ref: "#/components/responses/Run"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/runs/{run}/rollback:
    parameters:
      - $ref: "#/components/parameters/run"
      - $ref: "#/components/parameters/wait"
    post:
      operationId: rollBackSavepoint
      x-role: admin
      summary: Undo the effects at or below a savepoint, and leave the run open
      description: The response is the rollback's own run. A retry under the same `Idempotency-Key` gets that run again, and undoes nothing more.
      parameters:
        - {name: Idempotency-Key, in: header, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf:
                - $ref: "#/components/schemas/Decision"
                - type: object
                  required: [savepoint]
                  properties:
                    savepoint: {type: string, description: "A path of names, such as trip/hotel."}
      responses:
        "200": {$ref: "#/components/responses/Run"}
        "202": {$ref: "#/components/responses/Run"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/runs/{run}/retry:
    parameters:
      - $ref: "#/components/parameters/run"
      - $ref: "#/components/parameters/wait"
    post:
      operationId: retryRun
      x-role: admin
      summary: Go on with a stuck run, using the present config
      requestBody:
        content:
          application/json:
            schema:
              allOf:
                - $ref: "#/components/schemas/Decision"
                - type: object
                  properties:
                    force: {type: boolean, description: "Repeat an undo or a deferred send that may already have taken effect and is not repeatable, or send one to an upstream whose url has changed."}
      responses:
        "200": {$ref: "#/components/responses/Run"}
        "202": {$ref: "#/components/responses/Run"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/runs/{run}/restart:
    parameters:
      - $ref: "#/components/parameters/run"
      - $ref: "#/components/parameters/wait"
    post:
      operationId: restartRun
      x-role: admin
      summary: Open a run again that its agent aborted, and that is undone
      description: >
        Nothing is sent. When the calls come again, what was undone is sent anew, and what was left standing is replayed.
        An open run does not change. One that is still being undone after `wait` gives `in-flight`, and one that does not exist `not-found`.
        One that is committed, expired or stuck, or that an operator or a deadline aborted, gives `run-closed`.
      requestBody: {$ref: "#/components/requestBodies/Decision"}
      responses:
        "200": {$ref: "#/components/responses/Run"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/pauses:
    get:
      operationId: listPauses
      x-role: viewer
      summary: List what is paused
      responses:
        "200":
          description: The pauses that are now in force.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Pauses"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/pause:
    post:
      operationId: pause
      x-role: admin
      summary: Stop new effects, everywhere or on one upstream or route
      description: >
        A new call gets 503 `paused`, and deferred sends wait. Replays, lookups and undos go on. It is safe to repeat.
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/PauseRequest"}
      responses:
        "200":
          description: The pauses that are now in force.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Pauses"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/resume:
    post:
      operationId: resume
      x-role: admin
      summary: Lift one pause, or with no upstream and no route, every pause
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/PauseRequest"}
      responses:
        "200":
          description: The pauses that are now in force.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Pauses"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/explain:
    post:
      operationId: explain
      x-role: viewer
      summary: Show the route, key and decision for a request
      description: Nothing is sent or written. A call that would be refused is still a 200, with the refusal's `code`.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [method, url]
              properties:
                method: {type: string}
                url: {type: string, description: "The upstream's own URL, or /<upstream name>/<path>."}
                headers: {type: array, items: {type: array, minItems: 2, maxItems: 2, items: {type: string}}}
                body: {type: string}
                base64: {type: boolean, description: The body is given in base64.}
                agent: {type: string, description: "The agent that would make the call, if the config has several."}
      responses:
        "200":
          description: What would become of the call now.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Explanation"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/attention:
    get:
      operationId: attention
      x-role: viewer
      summary: Show what waits for a person
      description: >
        Each list has at most 20: the newest, and of held effects those that run out first.
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Attention"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/search:
    get:
      operationId: search
      x-role: viewer
      summary: Find a run or an effect by its whole id or key
      description: >
        It reads only indexes. It finds a caller's key, and a business key of one value, unless the upstream's `tenant` is
        `credentials` or an expression. For any other text use `q` of /v1/effects.
      parameters:
        - {name: q, in: query, required: true, schema: {type: string}}
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Found"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/queues:
    get:
      operationId: listQueues
      x-role: viewer
      summary: List the work that waits for an upstream
      responses:
        "200":
          description: This replica's queues in which something waits, and the newest 20 runs whose commit or abort has not ended.
          content:
            application/json:
              schema:
                type: object
                required: [queues, runs]
                properties:
                  queues:
                    type: array
                    items:
                      type: object
                      required: [waiting, active, effects]
                      properties:
                        upstream: {type: string}
                        notices: {type: boolean, description: It is a queue of notices.}
                        waiting: {type: integer}
                        active: {type: integer, description: The requests that are under way.}
                        failure: {type: string, description: Why the queue backs off.}
                        next_try: {type: string, format: date-time}
                        effects: {type: array, description: The first five that wait., items: {$ref: "#/components/schemas/Effect"}}
                  runs: {type: array, items: {$ref: "#/components/schemas/Run"}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/routes:
    get:
      operationId: listRoutes
      x-role: viewer
      summary: List the names of the config's routes and upstreams
      responses:
        "200":
          description: The names.
          content:
            application/json:
              schema:
                type: object
                required: [routes, upstreams]
                properties:
                  routes:
                    type: array
                    items: {type: object, required: [id, name, upstream], properties: {id: {type: string}, name: {type: string}, upstream: {type: string}}}
                  upstreams: {type: array, items: {type: string}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/backup:
    get:
      operationId: backup
      x-role: admin
      summary: Copy the ledger as it is at one moment, for `sidecar restore`
      description: A session cannot ask for it. If the copy fails, the connection is broken.
      responses:
        "200":
          description: The backup.
          content:
            application/octet-stream:
              schema: {type: string, format: binary}
        default: {$ref: "#/components/responses/Problem"}
  /v1/duplicates:
    get:
      operationId: duplicates
      x-role: viewer
      summary: Count the calls that were executed, replayed and refused as repeats, by route and over time
      description: >
        An hour comes by the minute, and a day or a week by the hour. The counts are best effort.
        What observe mode would have done is counted apart, as totals by route.
      parameters:
        - {name: last, in: query, schema: {type: string, enum: [hour, day, week], default: hour}}
        - {name: since, in: query, description: "In place of `last`, a time in the last week. The counts begin with the minute or the hour that has it.", schema: {type: string, format: date-time}}
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Series"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/faults:
    get:
      operationId: listFaults
      x-role: admin
      summary: List the faults of a sidecar that was started with --faults
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema: {type: object, required: [faults], properties: {faults: {type: array, items: {$ref: "#/components/schemas/Fault"}}}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: addFault
      x-role: admin
      summary: Make the next send on a route go wrong, once
      description: >
        Only a sidecar that was started with --faults has this call. Several faults of one route strike in turn.
        A `kill` holds the upstream's response back for up to 30 seconds. End the program while the fault is `holding`, and then remove the fault.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [route, fault]
              properties:
                route: {type: string, description: "The route's name, or function:NAME."}
                fault: {type: string, enum: [lost, "502", "429", kill]}
      responses:
        "201":
          description: The answer.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Fault"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/faults/{id}:
    delete:
      operationId: removeFault
      x-role: admin
      summary: Remove a fault, and release a response that it holds
      parameters: [{name: id, in: path, required: true, schema: {type: string}}]
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Fault"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/console/tickets:
    post:
      operationId: issueTicket
      x-role: viewer
      summary: Make a ticket for a link to the console, /#ticket=<token>
      description: >
        It needs a token, whose name and role the ticket gets. A ticket is good for one sign-in within ten minutes, and for nothing else.
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {by: {type: string, maxLength: 255, description: The name that the console suggests for decisions.}}}
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Pass"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/console/session:
    get:
      operationId: showCaller
      x-role: viewer
      summary: Say whose session or token this is
      responses:
        "200":
          description: The operator, by the present config.
          content:
            application/json:
              schema: {type: object, required: [name, role], properties: {name: {type: string}, role: {type: string, enum: [viewer, approver, admin]}}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: signIn
      x-role: viewer
      summary: Trade a ticket or a token for a session
      description: >
        The session stands for that token for twelve hours on every replica, or until the token is removed. It cannot make tickets or sessions.
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Pass"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: signOut
      x-role: viewer
      summary: End a session
      description: >
        The bearer must be that session's token.
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema: {type: object}
        default: {$ref: "#/components/responses/Problem"}
components:
  securitySchemes:
    token:
      type: http
      scheme: bearer
      description: An operator's token, or SIDECAR_ADMIN_TOKEN, or the content of admin-token in the data directory, or a console session's token.
  parameters:
    id: {name: id, in: path, required: true, schema: {type: string}}
    run: {name: run, in: path, required: true, schema: {type: string, maxLength: 255}}
    cursor: {name: cursor, in: query, description: The `next` of the page before., schema: {type: string}}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
    wait: {name: wait, in: query, description: "How long to wait for the undos or the deferred sends, such as 10s. While it goes on the status is 202.", schema: {type: string}}
  requestBodies:
    Ending:
      content:
        application/json:
          schema:
            allOf:
              - $ref: "#/components/schemas/Decision"
              - type: object
                properties:
                  plan: {type: string, description: "The `digest` of a dry run. If the open run now has another plan, nothing is done, and the call gives `wrong-state`."}
    Judgement:
      content:
        application/json:
          schema:
            allOf:
              - $ref: "#/components/schemas/Decision"
              - type: object
                properties:
                  version: {type: integer, description: The effect's version as it was seen.}
    Decision:
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Decision"}
  responses:
    Effect:
      description: The effect.
      content:
        application/json:
          schema:
            allOf:
              - $ref: "#/components/schemas/Effect"
              - type: object
                required: [request]
                properties:
                  request: {$ref: "#/components/schemas/Message"}
                  response: {$ref: "#/components/schemas/Message"}
                  before: {$ref: "#/components/schemas/Message"}
                  current: {$ref: "#/components/schemas/Message"}
                  poll: {$ref: "#/components/schemas/Message"}
                  rejection: {$ref: "#/components/schemas/Message"}
                  undo_response: {$ref: "#/components/schemas/Message"}
                  undo_problem: {type: string, description: Why no undo could be built from the response that a person gave.}
                  upstream: {type: string, description: The upstream's name.}
                  trace_url: {type: string, description: "`admin.trace_url`, filled in."}
                  can_repeat: {type: boolean, description: "Allowing a repeat would succeed, and would change something."}
                  key_source:
                    type: object
                    description: Where its key came from, by its route as that was then.
                    required: [setting, header]
                    properties:
                      setting: {type: string, description: "The route's `key`."}
                      header: {type: string, description: "The route's `key_header`."}
                      values: {type: array, items: {type: string}, description: "The caller's key or a business key's values, with credentials hidden."}
    Run:
      description: The run.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/RunDetail"}
    Bulk:
      description: The runs that fit the filter, from the oldest.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/BulkReport"}
    Problem:
      description: A refusal.
      content:
        application/problem+json:
          schema:
            type: object
            required: [code, status, detail]
            properties:
              type: {type: string}
              title: {type: string}
              code: {type: string, enum: [bad-request, unauthorized, forbidden, not-found, run-closed, run-incomplete, in-flight, approval-pending, wrong-state, too-large, ledger-unavailable, overloaded]}
              status: {type: integer}
              detail: {type: string}
              effect: {type: string}
              calls: {type: array, description: "With `run-incomplete`, the first 100 calls that are in the way.", items: {$ref: "#/components/schemas/Call"}}
  schemas:
    PauseRequest:
      type: object
      properties:
        upstream: {type: string, description: The name of the only upstream that is meant.}
        route: {type: string, description: The name or the id of the only route that is meant.}
        by: {type: string}
        reason: {type: string}
    Pauses:
      type: object
      required: [pauses]
      properties:
        pauses:
          type: array
          items:
            type: object
            required: [by, since]
            properties:
              upstream: {type: string}
              route: {type: string, description: The route's id.}
              by: {type: string}
              reason: {type: string}
              since: {type: string, format: date-time}
    BulkRequest:
      allOf:
        - $ref: "#/components/schemas/Decision"
        - type: object
          properties:
            state: {type: string, enum: [stuck, undoing, committing, open, idle]}
            route: {type: string, description: The run has an effect of this route.}
            older_than: {type: string, description: "The run opened more than this long ago, such as 90m or 7d."}
            runs: {type: array, items: {type: string}, description: "The run is one of these, such as those of a dry run."}
            cursor: {type: string, description: The `next` of the response before.}
    BulkReport:
      type: object
      required: [dry_run, runs, next]
      properties:
        dry_run: {type: boolean}
        next: {type: string, nullable: true, description: Set if there are more runs to read.}
        runs:
          type: array
          items:
            type: object
            required: [id, state, opened_at]
            properties:
              id: {type: string}
              state: {$ref: "#/components/schemas/RunState"}
              reason: {type: string, description: "Why it is stuck, or what it waits for."}
              opened_at: {type: string, format: date-time}
              refused: {type: string, description: Why the decision failed for this run.}
              skipped: {type: boolean, description: It no longer fitted the filter when its turn came.}
              not_undone: {type: integer, description: The number of effects that its abort has left standing.}
              plan: {type: object, additionalProperties: {type: integer}, description: "In a dry run of an abort, the number of effects for each action."}
    Fault:
      type: object
      required: [id, route, fault, state]
      properties:
        id: {type: string}
        route: {type: string}
        fault: {type: string, enum: [lost, "502", "429", kill]}
        state: {type: string, enum: [armed, holding, struck]}
    Call:
      type: object
      required: [route, reason]
      properties:
        effect: {type: string, description: Absent if the call was refused before it had one.}
        route: {type: string}
        status: {type: integer, description: The upstream's status.}
        code: {type: string, description: The code of the sidecar's refusal.}
        reason: {type: string}
    EffectState: {type: string, enum: [held, sending, running, done, rejected, unknown, undoing, undone, stuck]}
    RunState: {type: string, enum: [open, committing, committed, undoing, undone, stuck, expired]}
    Decision:
      type: object
      properties:
        by: {type: string, maxLength: 255, description: "For whom the token's owner decides. The history then says `NAME for BY`."}
        reason: {type: string, maxLength: 1024}
    Event:
      type: object
      required: [at, what]
      properties:
        at: {type: string, format: date-time}
        what: {type: string}
        by: {type: string, description: Set on a decision.}
        reason: {type: string}
    Effect:
      type: object
      required: [id, version, state, route, method, path, keying, key, sends, created_at, history]
      properties:
        id: {type: string}
        version: {type: integer}
        state: {$ref: "#/components/schemas/EffectState"}
        reason: {type: string, description: "Why it is held, rejected, unknown or stuck."}
        route: {type: string}
        route_name: {type: string, description: "The route's name in the present config, or else its id."}
        values: {type: array, items: {type: string}, description: "In a list or a search: the call's main values, each as name=value."}
        match:
          type: object
          description: "With `q`, what matched most closely."
          required: [kind, place, value]
          properties:
            kind: {type: string, enum: [whole, word, part], description: "A whole value, whole words of a value, or a part of an identifier."}
            place: {type: string, description: "id, key, run, step, route, path, or a field such as request.body.order."}
            value: {type: string, description: Shortened around the text if it is long.}
        method: {type: string}
        path: {type: string, description: "Decoded, and below the upstream's url."}
        call: {type: string, description: "The method and the path as a person reads them, such as `tool place_order`."}
        run: {type: string, description: The run of the call that claimed it.}
        step: {type: string}
        agent: {type: string, description: Set if the config had access.agents.}
        scope: {type: string, description: Set if it is not the step.}
        trace_id: {type: string, description: "That of the call that sent or held it, if it was traced."}
        keying: {type: string, enum: [caller, derived, business, none]}
        key: {type: string, description: "`effect.key`, the key for the upstream."}
        status: {type: integer}
        sends: {type: integer}
        created_at: {type: string, format: date-time}
        expires_at: {type: string, format: date-time, description: Absent while it is unsettled or a run holds it.}
        approval:
          type: object
          description: Absent if it needed none. The history has who decided, when and why.
          required: [state, until, on_timeout]
          properties:
            state: {type: string, enum: [pending, approved, denied, lapsed]}
            until: {type: string, format: date-time, description: "When the question, an unused approval or the denial runs out."}
            on_timeout: {type: string, enum: [deny, approve]}
        deferred: {type: boolean, description: It is sent by its run's commit.}
        read: {type: boolean, description: "It changes nothing, and is only recorded."}
        runs: {type: array, items: {type: string}, description: The runs that still hold it.}
        repeat_allowed: {type: boolean, description: A person has allowed one repeat. The history says who.}
        repeated_by: {type: string, description: "The effect that repeats this one. In a list, it may be one that was rejected or undone."}
        repeat_of: {type: string, description: The effect that this one repeats on purpose.}
        savepoint: {type: string, description: "In a run's list of effects: the savepoint under which the effect joined that run."}
        rolled_back_by: {type: string, description: "In a run's list of effects: the run of the rollback that has taken the effect over."}
        follows: {type: string, description: "The effect that this one did again, after a later write had overridden it."}
        found_by: {type: string, enum: [lookup, person], description: Who supplied its answer after it had been unknown.}
        undo_unconfirmed: {type: boolean, description: "Its undo was sent, and the answer does not show that it worked. Its state is `done`."}
        contradiction: {type: string, description: How a late answer does not fit an earlier decision. It is set until the effect is resolved as `checked`.}
        upstream_said: {type: string, description: "On one effect, and on up to 20 in a run: the start of the body with which its send, its job or its undo failed."}
        choices: {type: array, description: "On one effect, and in /v1/attention.", items: {$ref: "#/components/schemas/Choice"}}
        repeats: {$ref: "#/components/schemas/Repeats"}
        history: {type: array, items: {$ref: "#/components/schemas/Event"}}
    Message:
      type: object
      description: A request or an answer, decompressed, with its credentials hidden.
      required: [headers, body]
      properties:
        status: {type: integer}
        query: {type: string}
        headers: {type: array, items: {type: array, minItems: 2, maxItems: 2, items: {type: string}}}
        body: {type: string}
        fields: {type: array, description: "A request's query and form, decoded.", items: {type: array, minItems: 2, maxItems: 2, items: {type: string}}}
        base64: {type: boolean, description: "The body is not text, and is given in base64."}
        partial: {type: boolean, description: "The body was not kept, or is cut off at 1 MiB."}
    Run:
      type: object
      required: [id, state, opened_at, history]
      properties:
        id: {type: string}
        state: {$ref: "#/components/schemas/RunState"}
        reason: {type: string, description: Why it is stuck.}
        aborted: {type: boolean}
        partial: {type: boolean, description: It was committed although it was incomplete.}
        rollback_of: {type: string, description: "Set if this run is a rollback: the run whose savepoint it undoes."}
        savepoint: {type: string, description: The savepoint that a rollback undoes.}
        idle_with: {type: string, enum: [send, undo], description: "It is open and idle, and has something to send or to undo."}
        left_standing: {type: integer, description: "How many effects and unguarded writes an undone run has not undone."}
        can_restart: {type: boolean, description: "Its agent aborted it, and it is undone."}
        choices: {type: array, description: "On one run, and in /v1/attention.", items: {$ref: "#/components/schemas/Choice"}}
        glance:
          type: array
          description: Its first eight effects.
          items: {type: object, required: [route, state], properties: {route: {type: string}, state: {$ref: "#/components/schemas/EffectState"}}}
        waiting: {type: string, description: What a commit or an abort that has not ended waits for.}
        active_at: {type: string, format: date-time, description: "The time of its last call, or of the last line of its history."}
        trace_id: {type: string, description: "With `glance`, that of its first traced effect, or else of its commit or its abort."}
        trace_url: {type: string, description: "`admin.trace_url`, filled in."}
        opened_at: {type: string, format: date-time}
        closed_at: {type: string, format: date-time}
        history: {type: array, items: {$ref: "#/components/schemas/Event"}}
    RunDetail:
      allOf:
        - $ref: "#/components/schemas/Run"
        - type: object
          required: [effects, not_undone, failed, unguarded]
          properties:
            failed: {type: array, description: The calls that were rejected or refused and that nothing has made up for., items: {$ref: "#/components/schemas/Call"}}
            rollbacks: {type: array, description: The runs of its rollbacks that have not finished., items: {type: string}}
            unguarded:
              type: array
              description: The first 20 writes to a configured upstream that matched no route. An abort does not undo them.
              items:
                type: object
                required: [upstream, method, path]
                properties:
                  upstream: {type: string}
                  method: {type: string}
                  path: {type: string}
                  savepoint: {type: string}
            effects: {type: array, items: {$ref: "#/components/schemas/Effect"}}
            not_undone:
              type: array
              items:
                type: object
                required: [effect, reason]
                properties:
                  effect: {type: string}
                  reason: {type: string}
    Choice:
      type: object
      description: A decision that would be accepted now, with what it would do.
      required: [name, call, role, label, consequence]
      properties:
        name: {type: string, enum: [approve, deny, repeat, done, rejected, unsent, undone, kept, checked, commit, abort, retry, restart]}
        call: {type: string, description: "The last segment of the path to post to. With `resolve`, the name is the body's `as`."}
        run: {type: string, description: "Set if that path is this run's, and not the effect's."}
        role: {type: string, description: The lowest role that may make the decision.}
        label: {type: string}
        consequence: {type: string}
        becomes: {$ref: "#/components/schemas/EffectState"}
        danger: {type: boolean, description: "A mistake would lose a call, or let one happen twice."}
        instead: {type: string, description: The choice that sends a call which this one drops.}
        needs: {type: array, items: {type: string}, description: "With `done`: what the undo reads in the response, such as `body.id`."}
        force: {type: string, description: "With `retry`: what `force` adds."}
        needs_force: {type: boolean, description: The retry would be refused without `force`.}
        needs_partial: {type: boolean, description: The commit would be refused without `partial`. It is set only on one run.}
    Preview:
      type: object
      required: [id, dry_run, plan, digest]
      properties:
        digest: {type: string, description: Names this plan. Send it as `plan` to act only if the run is still as shown.}
        obstacles: {type: array, description: "The calls that would have a commit refused, unless it is partial.", items: {$ref: "#/components/schemas/Call"}}
        id: {type: string}
        dry_run: {type: boolean}
        plan:
          type: array
          description: "From the last effect to the first for an abort, and from the first for a commit."
          items:
            type: object
            required: [effect, route, state, action, detail]
            properties:
              effect: {type: string}
              route: {type: string}
              state: {$ref: "#/components/schemas/EffectState"}
              action: {type: string, enum: [undo, drop, settle, wait, leave, stuck, none, send, keep]}
              call: {type: string, description: "The effect's request with its main values, and its secrets hidden."}
              result: {type: string, description: The start of its response.}
              detail: {type: string}
    Repeats:
      type: object
      description: The calls that meant the effect and were not sent. It is best effort.
      required: [replayed, refused, lines]
      properties:
        replayed: {type: integer}
        refused: {type: integer}
        lines:
          type: array
          description: At most 16. Like calls within a second share one.
          items:
            type: object
            required: [at, last, count, outcome]
            properties:
              at: {type: string, format: date-time}
              last: {type: string, format: date-time}
              count: {type: integer}
              outcome: {type: string, enum: [replayed, recovered, deferred, refused, unknown]}
              code: {type: string}
              run: {type: string}
              why: {type: string, description: "With `possible-duplicate`, why the call was taken for one."}
              differences:
                type: array
                description: With `key-reused` or `possible-duplicate`, the first ten places at which the call differed.
                items: {$ref: "#/components/schemas/Difference"}
              more: {type: integer, description: The differences that are left out.}
    Difference:
      type: object
      description: A field in which a call differs from an effect's first call. A value that is absent is empty, and secrets are hidden.
      required: [place, was, now]
      properties:
        place: {type: string}
        was: {type: string}
        now: {type: string}
        why: {type: string, description: "On a possible duplicate, the kind of difference, such as `reworded` or `noise`."}
    Waiting:
      type: object
      required: [count, effects]
      properties:
        count: {type: integer}
        more: {type: boolean, description: The counting stopped early.}
        effects: {type: array, items: {$ref: "#/components/schemas/Effect"}}
    Attention:
      type: object
      description: "`held` has only the effects whose approval is pending."
      required: [unknown, stuck, held, contradicted, stuck_runs, idle_runs, idle_run_count, observing]
      properties:
        unknown: {$ref: "#/components/schemas/Waiting"}
        stuck: {$ref: "#/components/schemas/Waiting"}
        held: {$ref: "#/components/schemas/Waiting"}
        stuck_runs: {type: array, items: {$ref: "#/components/schemas/Run"}}
        contradicted: {$ref: "#/components/schemas/Waiting"}
        idle_runs: {type: array, description: The open runs that have `idle_with`., items: {$ref: "#/components/schemas/Run"}}
        idle_run_count: {type: integer, description: "How many such runs there are, up to 100,000."}
        observing: {type: boolean, description: "The mode is observe, here or on another replica."}
        config_refused: {type: boolean, description: "This sidecar has refused an edit of its config file, and serves the config from before it."}
        observing_replicas: {type: object, description: "How many of the running replicas are in observe mode, if any is.", required: [count, total], properties: {count: {type: integer}, total: {type: integer}}}
    Found:
      type: object
      required: [runs, effects]
      properties:
        runs: {type: array, items: {$ref: "#/components/schemas/Run"}}
        effects: {type: array, items: {$ref: "#/components/schemas/Effect"}}
    Count:
      type: object
      required: [executed, replayed, refused]
      properties:
        executed: {type: integer}
        replayed: {type: integer, description: Recovered calls among them.}
        refused: {type: integer, description: Only those refused as repeats of an effect.}
    Series:
      type: object
      required: [from, step_seconds, steps, routes, observed]
      properties:
        from: {type: string, format: date-time}
        step_seconds: {type: integer}
        steps: {type: integer}
        routes:
          type: array
          items:
            allOf:
              - $ref: "#/components/schemas/Count"
              - type: object
                required: [route, steps]
                properties:
                  route: {type: string}
                  steps: {type: array, items: {$ref: "#/components/schemas/Count"}}
        observed:
          type: array
          description: The calls of observe mode. All were sent, and none is counted in `routes`.
          items: {$ref: "#/components/schemas/ObservedRoute"}
    ObservedRoute:
      type: object
      required: [route, would]
      properties:
        route: {type: string, description: "The route's name. It is empty for calls that would have been refused with no route."}
        would:
          type: object
          description: The number of calls for each outcome or refusal code that enforce mode would have given.
          additionalProperties: {type: integer}
    Pass:
      type: object
      required: [token, name, role, by, expires_at]
      properties:
        token: {type: string}
        name: {type: string}
        role: {type: string, enum: [viewer, approver, admin]}
        by: {type: string}
        expires_at: {type: string, format: date-time}
    Explanation:
      type: object
      required: [decision, reason, observing, ledger]
      additionalProperties: false
      properties:
        decision:
          type: string
          enum: [executed, replayed, recovered, unknown, deferred, refused, passed]
          description: "`executed` if it would be sent, and `passed` if no route takes it."
        code: {type: string, description: The code of the problem that it would get.}
        effect: {type: string, description: The effect that it is a retry or a possible duplicate of.}
        why: {type: string, description: "With `possible-duplicate`, why it would be taken for one."}
        differences: {type: array, items: {$ref: "#/components/schemas/Difference"}}
        reason: {type: string}
        observing: {type: boolean, description: "The mode is observe: a route's decision is only reported."}
        ledger: {type: boolean, description: "A ledger was read. It is false only from `sidecar explain` with no sidecar up."}
        upstream: {type: string}
        route:
          type: object
          required: [name, match, key, if_unknown, undo, guards]
          properties:
            name: {type: string}
            match: {type: string}
            key: {type: string}
            if_unknown: {type: string}
            undo: {type: string}
            guards: {type: string}
        run: {type: string}
        step: {type: string}
        agent: {type: string}
        scope: {type: string, description: "It is the step, unless the call names one."}
        attempt: {type: string, description: Set if the call names one.}
        key:
          type: object
          required: [keying, fingerprint]
          properties:
            keying: {type: string, enum: [caller, derived, business, none]}
            values: {type: array, items: {type: string}, description: "The caller's key or a business key's values, with credentials hidden."}
            fingerprint: {type: string, description: The start of the hash of what the call asks for.}
