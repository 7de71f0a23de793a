# Messages to Slack's incoming webhooks
#
# A webhook cannot read or delete a message, so there is no lookup and no undo.
upstreams:
  slack-webhook:
    url: https://hooks.slack.com
    tenant: strict

routes:
  - name: slack-webhook.message
    match: POST /services/{team}/{app}/{secret}
    key: auto
    outcome:
      done: response.status == 200 && response.body == 'ok'
