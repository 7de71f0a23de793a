# The refund scene of `sidecar demo`. The url is replaced by that of the built-in service.
upstreams:
  payments: {url: "http://127.0.0.1:9000/payments"}

routes:
  - name: refund
    match: POST /refunds
