# Issues, comments, pull requests, users, repositories, team members, labels, files, attachments
#
# The url is the server's root, without /api/v1. Edits of anything but a file match no route and pass through.
upstreams:
  gitea:
    tenant: strict
    credentials: [query.token, query.access_token]
    carry_headers: [Sudo]

defaults:
  key: auto
  fingerprint:
    headers: [Sudo]
  outcome:
    unknown: response.status == 412   # the issue was made, and then could not be closed
    done: response.status == 201 && has(response.body.id)
  # A comment that Gitea does not show tells this effect from any other with the same words.
  mark:
    body.body: >-
      ${has(request.body.body) && request.body.body != null ? request.body.body + '\n\n' : ''}<!-- effect ${effect.id} -->

routes:
  - name: gitea.issue
    match: POST /api/v1/repos/{owner}/{repo}/issues
    # A listing, since a search lags. `since` allows for clocks that are 5 minutes apart.
    lookup: &listing
      request: GET /api/v1/repos/${request.params.owner}/${request.params.repo}/issues?state=all&type=issues&limit=50&since=${effect.sent_at - duration('5m')}
      # A copy of the text has the mark too, but not at its end.
      found: lookup.body.exists(i, i.body.endsWith('<!-- effect ' + effect.id + ' -->'))
      result: lookup.body.filter(i, i.body.endsWith('<!-- effect ' + effect.id + ' -->'))[0]
      status: 201
      # The page must be the whole listing. One with the same title may have lost its mark to an edit.
      absent: >-
        lookup.status == 200 && size(lookup.body) == int(lookup.headers['x-total-count'])
        && !lookup.body.exists(i, i.title == request.body.title.trim() || i.body.contains(effect.id))
      settle: 1m
    undo:   # to delete it would take an administrator, and other people's comments with it
      read: GET /api/v1/repos/${request.params.owner}/${request.params.repo}/issues/${response.body.number}
      when: current.body.state == 'open'
      request: PATCH /api/v1/repos/${request.params.owner}/${request.params.repo}/issues/${response.body.number}
      body: {state: closed}
      repeatable: true

  - name: gitea.comment
    match: POST /api/v1/repos/{owner}/{repo}/issues/{number}/comments
    lookup:
      <<: *listing
      request: GET /api/v1/repos/${request.params.owner}/${request.params.repo}/issues/${request.params.number}/comments?since=${effect.sent_at - duration('5m')}
      absent: >-
        lookup.status == 200 && size(lookup.body) == int(lookup.headers['x-total-count'])
        && !lookup.body.exists(c, c.updated_at != c.created_at || c.body.contains(effect.id))
    undo:
      request: DELETE /api/v1/repos/${request.params.owner}/${request.params.repo}/issues/comments/${response.body.id}
      # Gitea also answers 404 to a token without access, so a whole listing must show that the comment is gone.
      not_found:
        read: GET /api/v1/repos/${request.params.owner}/${request.params.repo}/issues/${request.params.number}/comments?since=${effect.sent_at - duration('5m')}
        gone: >-
          current.status == 200 && size(current.body) == int(current.headers['x-total-count'])
          && !current.body.exists(c, c.id == response.body.id)

  - name: gitea.pull
    match: POST /api/v1/repos/{owner}/{repo}/pulls
    lookup:
      <<: *listing
      request: GET /api/v1/repos/${request.params.owner}/${request.params.repo}/pulls?state=all&sort=recentupdate&limit=50
    undo:
      read: GET /api/v1/repos/${request.params.owner}/${request.params.repo}/pulls/${response.body.number}
      require: "!current.body.merged"
      when: current.body.state == 'open'
      request: PATCH /api/v1/repos/${request.params.owner}/${request.params.repo}/pulls/${response.body.number}
      body: {state: closed}
      repeatable: true

  # Extended routes. With `unmatched: guard` or `deny`, only those that your config names apply.

  # These happen once, and are not undone. To delete a user or a repository would take other people's work with it.
  - &unmarked
    name: gitea.user
    match: POST /api/v1/admin/users
    mark: null
    outcome: {done: response.status == 201 && has(response.body.id)}
  - {<<: *unmarked, name: gitea.repository, match: POST /api/v1/user/repos}
  - {<<: *unmarked, name: gitea.org-repository, match: "POST /api/v1/orgs/{org}/repos"}
  - {<<: *unmarked, name: gitea.user-repository, match: "POST /api/v1/admin/users/{user}/repos"}
  # Gitea does not say whether the user was a member before, so an abort only lists the call.
  - {<<: *unmarked, name: gitea.team-member, match: "* /api/v1/teams/{team}/members/{user}", outcome: {done: response.status == 204}}
  - <<: *unmarked
    name: gitea.file
    match: "* /api/v1/repos/{owner}/{repo}/contents/{path...}"
    outcome: {done: "response.status in [200, 201] && has(response.body.commit)"}

  # These are deleted by their ids. A 404 alone is no evidence, since a token without access gets one too.
  - <<: *unmarked
    name: gitea.label
    match: POST /api/v1/repos/{owner}/{repo}/labels
    undo:
      request: DELETE /api/v1/repos/${request.params.owner}/${request.params.repo}/labels/${response.body.id}
      done: undo.status == 204   # also for a label that is already gone
  - <<: *unmarked
    name: gitea.org-label
    match: POST /api/v1/orgs/{org}/labels
    undo:
      request: DELETE /api/v1/orgs/${request.params.org}/labels/${response.body.id}
      done: undo.status == 204
  - <<: *unmarked
    name: gitea.issue-attachment
    match: POST /api/v1/repos/{owner}/{repo}/issues/{number}/assets
    undo:
      request: DELETE /api/v1/repos/${request.params.owner}/${request.params.repo}/issues/${request.params.number}/assets/${response.body.id}
      not_found:
        read: GET /api/v1/repos/${request.params.owner}/${request.params.repo}/issues/${request.params.number}/assets
        gone: &not-attached current.status == 200 && !current.body.exists(a, a.id == response.body.id)
  - <<: *unmarked
    name: gitea.comment-attachment
    match: POST /api/v1/repos/{owner}/{repo}/issues/comments/{id}/assets
    undo:
      request: DELETE /api/v1/repos/${request.params.owner}/${request.params.repo}/issues/comments/${request.params.id}/assets/${response.body.id}
      not_found:
        read: GET /api/v1/repos/${request.params.owner}/${request.params.repo}/issues/comments/${request.params.id}/assets
        gone: *not-attached
  - <<: *unmarked
    name: gitea.release-attachment
    match: POST /api/v1/repos/{owner}/{repo}/releases/{id}/assets
    undo:
      request: DELETE /api/v1/repos/${request.params.owner}/${request.params.repo}/releases/${request.params.id}/assets/${response.body.id}
      not_found:
        read: GET /api/v1/repos/${request.params.owner}/${request.params.repo}/releases/${request.params.id}/assets
        gone: *not-attached
