# Messages: posted, scheduled, ephemeral, streamed; shared files; canvases
#
# Slack's reads go as POST too. They match no route and pass through, as do edits and reactions.
upstreams:
  slack:
    url: https://slack.com/api
    tenant: strict
    credentials: [body.token, query.token]

defaults:
  key: auto
  # An error is 200 with ok: false. After these, part of the call may have been carried out.
  outcome:
    unknown: >-
      response.status == 200
      && response.body.?error.orValue('') in ['internal_error', 'fatal_error', 'unknown_error', 'service_unavailable']
    rejected: response.status == 200 && response.body.ok == false
    done: response.status == 200 && response.body.ok == true

routes:
  # Metadata marks a message for the lookup. That takes a bot's token, a channel's id and not its name,
  # and a call with no metadata of its own.
  - name: slack.message.marked
    match: POST /chat.postMessage
    when: >-
      type(request.body) == map && !has(request.body.metadata) && !has(request.body.thread_ts)
      && has(request.body.channel) && type(request.body.channel) == string && request.body.channel.matches('^[CDG][A-Z0-9]+$')
      && request.headers.?authorization.orValue(request.body.?token.orValue('')).contains('xoxb-')
    mark: &mark
      body.metadata: "${{'event_type': 'sidecar_effect', 'event_payload': {'id': effect.id}}}"
    # The sidecar's own requests are forms, since a token that came in a body must go in one.
    lookup: &history
      request: POST /conversations.history
      form:
        channel: ${request.body.channel}
        oldest: ${int(effect.sent_at) - 300}
        include_all_metadata: "true"
        limit: "200"
      found: lookup.body.messages.exists(m, m.?metadata.?event_payload.?id.orValue('') == effect.id)
      result: >-
        lookup.body.messages.filter(m, m.?metadata.?event_payload.?id.orValue('') == effect.id)
        .map(m, {'ok': true, 'channel': request.body.channel, 'ts': m.ts, 'message': m})[0]
      # Slack drops metadata that it dislikes with a mere warning, so any bot's message with no mark may be this one.
      absent: >-
        lookup.status == 200 && lookup.body.ok && !lookup.body.has_more && lookup.body.messages.all(m,
        !has(m.bot_id) || m.metadata.event_type == 'sidecar_effect' && m.metadata.event_payload.id != effect.id)
      settle: 1m
    undo: &delete
      # Users report that Slack splits a text of more than 4,000 characters into several messages. The
      # response names only one of them, so an abort lists such a call and deletes nothing.
      skip: >-
        [type(request.body) == map ? request.body.?text.orValue('') : '', request.query.?text.orValue('')]
        .exists(text, type(text) == string && size(text) > 4000)
      request: POST /chat.delete
      form: {channel: "${response.body.channel}", ts: "${response.body.ts}"}
      done: undo.status == 200 && (undo.body.ok || undo.body.error == 'message_not_found')
      retry: undo.body.error in ['ratelimited', 'internal_error', 'fatal_error', 'service_unavailable']
      repeatable: true

  - name: slack.message.marked-reply
    match: POST /chat.postMessage
    when: >-
      type(request.body) == map && !has(request.body.metadata)
      && has(request.body.thread_ts) && type(request.body.thread_ts) == string && request.body.thread_ts != ''
      && has(request.body.channel) && type(request.body.channel) == string && request.body.channel.matches('^[CDG][A-Z0-9]+$')
      && request.headers.?authorization.orValue(request.body.?token.orValue('')).contains('xoxb-')
    mark: *mark
    lookup:
      <<: *history
      request: POST /conversations.replies
      form:
        channel: ${request.body.channel}
        ts: ${request.body.thread_ts}
        oldest: ${int(effect.sent_at) - 300}
        include_all_metadata: "true"
        limit: "200"
      # If thread_ts names a reply and not its parent, the listing is not that of the thread.
      absent: >-
        lookup.status == 200 && lookup.body.ok && !lookup.body.has_more
        && lookup.body.messages.exists(m, m.ts == request.body.thread_ts && m.?thread_ts.orValue(m.ts) == m.ts)
        && lookup.body.messages.all(m, m.ts == request.body.thread_ts
        || !has(m.bot_id) || m.metadata.event_type == 'sidecar_effect' && m.metadata.event_payload.id != effect.id)
    undo: *delete

  - name: slack.message
    match: POST /chat.postMessage
    undo: *delete

  - name: slack.scheduled-message
    match: POST /chat.scheduleMessage
    undo:   # an id that Slack no longer knows may have been posted, so only ok counts
      request: POST /chat.deleteScheduledMessage
      form: {channel: "${response.body.channel}", scheduled_message_id: "${response.body.scheduled_message_id}"}
      done: undo.status == 200 && undo.body.ok
      repeatable: true

  - name: slack.ephemeral-message
    match: POST /chat.postEphemeral

  # Extended routes. With `unmatched: guard` or `deny`, only those that your config names apply.

  - name: slack.me-message
    match: POST /chat.meMessage
    undo: *delete

  # A stream that starts with no text looks like every other one in its thread, so it is only recorded.
  - name: slack.stream.blank
    match: POST /chat.startStream
    when: >-
      type(request.body) == map && request.body.?markdown_text.orValue('') in ['', null]
      && request.body.?chunks.orValue('') in ['', null, [], '[]']
    key: none
    undo: *delete
  - name: slack.stream
    match: POST /chat.startStream
    undo: *delete
  # The same words can rightly be appended twice. Only the retry of a lost append is held back.
  - {name: slack.stream-append, match: POST /chat.appendStream, key: none}
  - {name: slack.stream-stop, match: POST /chat.stopStream}

  # files.getUploadURLExternal passes through: it has only a file's name and size, so a replay could
  # put an old file in the place of a new one. It shares nothing until the upload is completed.
  - {name: slack.file, match: POST /files.completeUploadExternal}
  - {name: slack.legacy-file, match: POST /files.upload}

  - name: slack.canvas
    match: POST /canvases.create
    undo:   # Slack also says canvas_not_found to a token without access, so only ok counts
      request: POST /canvases.delete
      form: {canvas_id: "${response.body.canvas_id}"}
      done: undo.status == 200 && undo.body.ok
      retry: undo.body.error == 'ratelimited'
      repeatable: true
  - {name: slack.channel-canvas, match: POST /conversations.canvases.create}
