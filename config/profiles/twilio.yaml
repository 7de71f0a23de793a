# Messages, calls, purchases of numbers
#
# Twilio has no keys, and no field for a mark. A listing could not tell this message from one with the
# same words, so a person settles an unknown send.
upstreams:
  twilio:
    url: https://api.twilio.com
    tenant: strict

defaults:
  key: auto
  outcome:
    done: response.status == 201 && has(response.body.sid)

routes:
  - name: twilio.message.scheduled
    match: POST /2010-04-01/Accounts/{account}/Messages.json
    when: type(request.body) == map && has(request.body.SendAt)
    undo:
      read: GET /2010-04-01/Accounts/${request.params.account}/Messages/${response.body.sid}.json
      require: current.body.status in ['accepted', 'scheduled', 'canceled']
      when: current.body.status != 'canceled'
      request: POST /2010-04-01/Accounts/${request.params.account}/Messages/${response.body.sid}.json
      form: {Status: canceled}
      repeatable: true

  - name: twilio.message
    match: POST /2010-04-01/Accounts/{account}/Messages.json

  - name: twilio.call
    match: POST /2010-04-01/Accounts/{account}/Calls.json

  # Extended routes. With `unmatched: guard` or `deny`, only those that your config names apply.

  # A purchase is not undone: a released number may go to someone else.
  - name: twilio.number
    match: POST /2010-04-01/Accounts/{account}/IncomingPhoneNumbers.json
  - name: twilio.number-by-type
    match: POST /2010-04-01/Accounts/{account}/IncomingPhoneNumbers/{type}.json
    when: request.params.type in ['Local', 'Mobile', 'TollFree']   # anything else is the id of a number to update
