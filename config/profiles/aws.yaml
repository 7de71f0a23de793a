# Sends to SQS, SNS, SES and EventBridge (deduplication only)
#
# Each service has a host in each region, so give the url: https://sqs.eu-west-1.amazonaws.com.
# A signature covers the request, so there is no mark, lookup or undo. Reads go as POST too; they and
# every action that is not named here pass through.
upstreams:
  aws:
    tenant: strict   # by the access key id; for one role whose keys rotate, `single`
    credentials: [query.X-Amz-Credential, query.X-Amz-Signature, query.X-Amz-Security-Token]

defaults:
  key: auto
  fingerprint:
    headers: [X-Amz-Target]

# A batch answers 200 even if every entry failed. That is a rejection, or its retry would never be sent.
routes:
  - name: aws.sqs
    match: POST /{queue...}
    when: request.headers[?'x-amz-target'].orValue('') in ['AmazonSQS.SendMessage', 'AmazonSQS.SendMessageBatch']
    # A FIFO queue drops a message whose MessageDeduplicationId it has had in the last five minutes.
    safe_resend:
      when: >-
        request.body.QueueUrl.endsWith('.fifo')
        && request.body.?Entries.orValue([request.body]).all(m, size(m.MessageDeduplicationId) > 0)
      ttl: 5m
    outcome:
      rejected: response.status == 200 && size(response.body.?Failed.orValue([])) > 0 && size(response.body.?Successful.orValue([])) == 0
      done: response.status == 200 && (has(response.body.MessageId) || has(response.body.Successful))

  - name: aws.eventbridge
    match: POST /
    when: request.headers[?'x-amz-target'].orValue('') == 'AWSEvents.PutEvents'
    outcome:
      rejected: response.status == 200 && response.body.FailedEntryCount == size(request.body.Entries)
      done: response.status == 200 && has(response.body.Entries)

  - name: aws.ses
    match: POST /v2/email/outbound-emails
    outcome:
      done: response.status == 200 && has(response.body.MessageId)

  # SNS, the first SES API, and SQS from older SDKs take a form and answer in XML.
  - name: aws.form
    match: POST /{queue...}
    when: >-
      request.headers[?'content-type'].orValue('').startsWith('application/x-www-form-urlencoded')
      && type(request.body) == map && request.body.?Action.orValue('') in
      ['Publish', 'PublishBatch', 'SendEmail', 'SendRawEmail', 'SendTemplatedEmail', 'SendMessage', 'SendMessageBatch']
    safe_resend:
      when: >-
        request.body.?QueueUrl.orValue(request.path).endsWith('.fifo')
        && (request.body.Action == 'SendMessage' && size(request.body.MessageDeduplicationId) > 0
        || request.body.Action == 'SendMessageBatch'
        && request.body.all(k, !k.endsWith('.MessageBody') || size(request.body[k.replace('.MessageBody', '.MessageDeduplicationId')]) > 0))
      ttl: 5m
    outcome:
      rejected: response.status == 200 && response.body.contains('<SenderFault>') && !response.body.contains('<MessageId>')
      done: response.status == 200 && response.body.contains('<MessageId>')

  # Extended routes. With `unmatched: guard` or `deny`, only those that your config names apply.

  - name: aws.ses-bulk
    match: POST /v2/email/outbound-bulk-emails
    outcome:
      rejected: response.status == 200 && response.body.BulkEmailEntryResults.all(r, r.Status != 'SUCCESS')
      done: response.status == 200 && has(response.body.BulkEmailEntryResults)

  - name: aws.ses-bulk-form
    match: POST /
    when: >-
      request.headers[?'content-type'].orValue('').startsWith('application/x-www-form-urlencoded')
      && type(request.body) == map && request.body.?Action.orValue('') == 'SendBulkTemplatedEmail'
    outcome:
      rejected: >-
        response.status == 200 && response.body.contains('<Error>')
        && !response.body.contains('<MessageId>') && !response.body.contains('<Status>Success</Status>')
      done: response.status == 200 && response.body.contains('<SendBulkTemplatedEmailResult>')
