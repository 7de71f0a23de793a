# Gitea has no idempotency keys. So each creation carries the effect's key, and its lookup takes only what has that key.
# An account that was there before is then never taken for the job's own, and no abort deletes it.
upstreams:
  gitea: {url: "http://127.0.0.1:3000/api/v1"}
  mail: {url: "http://127.0.0.1:8025/api/v1"}

routes:
  - name: create-user
    upstream: gitea
    match: POST /admin/users
    mark: {body.login_name: "${effect.key}"}   # it is a local account, which signs in by its username
    lookup:
      request: GET /users/${request.body.username}
      found: lookup.status == 200 && lookup.body.login_name == effect.key
      absent: lookup.status == 404 || lookup.status == 200 && lookup.body.login_name != effect.key
      status: 201
    undo:   # Gitea refuses this if the user has come to own anything else
      request: DELETE /admin/users/${request.body.username}

  - name: create-repository
    upstream: gitea
    match: POST /admin/users/{user}/repos
    mark: {body.description: "Made by onboarding (${effect.key})"}
    lookup:
      request: GET /repos/${request.params.user}/${request.body.name}
      found: lookup.status == 200 && lookup.body.description.contains(effect.key)
      absent: lookup.status == 404 || lookup.status == 200 && !lookup.body.description.contains(effect.key)
      status: 201
    undo:
      request: DELETE /repos/${request.params.user}/${request.body.name}

  - name: add-file
    upstream: gitea
    match: POST /repos/{owner}/{repo}/contents/{file}
    mark: {body.message: "${request.body.message}\n\nEffect: ${effect.key}"}
    lookup:
      request: GET /repos/${request.params.owner}/${request.params.repo}/commits?stat=false&files=false
      found: lookup.status == 200 && lookup.body.exists(c, c.commit.message.contains(effect.key))
      absent: >-
        lookup.status == 200 && size(lookup.body) == int(lookup.headers['x-total-count'])
        && !lookup.body.exists(c, c.commit.message.contains(effect.key))
      result: "{'commit': lookup.body.filter(c, c.commit.message.contains(effect.key))[0]}"
      status: 201
    undo:
      read: GET /repos/${request.params.owner}/${request.params.repo}/contents/${request.params.file}
      require: current.body.last_commit_sha == response.body.commit.sha   # nobody has changed it since
      request: DELETE /repos/${request.params.owner}/${request.params.repo}/contents/${request.params.file}
      body: {sha: "${current.body.sha}"}

  - name: join-team   # a PUT is safe to send again, so it needs no lookup
    upstream: gitea
    match: PUT /teams/{team}/members/{user}
    undo:   # the user is the job's own, and so was no member before
      request: DELETE /teams/${request.params.team}/members/${request.params.user}

  - name: delete-user
    upstream: gitea
    match: DELETE /admin/users/{user}

  - name: welcome-mail
    upstream: mail
    match: POST /send
    defer: {status: 200, body: {ID: "${effect.id}"}}
