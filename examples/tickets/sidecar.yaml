upstreams:
  desk: {url: "http://127.0.0.1:9000/desk"}

routes:
  - name: add-note
    match: POST /notes

  - name: open-ticket
    match: POST /tickets
