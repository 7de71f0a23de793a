swagger: "2.0"
info: {title: Forge}
basePath: /api/v1
definitions:
  User: {properties: {id: {type: integer}, login: {type: string}}}
  Repository: {properties: {id: {type: integer}, name: {type: string}, owner: {$ref: "#/definitions/User"}}}
  File: {properties: {path: {type: string}, sha: {type: string}}}
paths:
  /admin/users:
    post:
      operationId: createUser
      parameters: [{in: body, name: body, schema: {required: [username], properties: {username: {type: string}}}}]
      responses: {201: {schema: {$ref: "#/definitions/User"}}}
  /admin/users/{username}:
    delete: {operationId: deleteUser}
  /users/{username}:
    get: {responses: {200: {schema: {$ref: "#/definitions/User"}}}}
  /orgs/{org}/repos:
    post:
      operationId: createRepository
      parameters: [{in: body, name: body, schema: {required: [name], properties: {name: {type: string}}}}]
      responses: {201: {schema: {$ref: "#/definitions/Repository"}}}
  /repos/{owner}/{repo}:
    get: {responses: {200: {schema: {$ref: "#/definitions/Repository"}}}}
    delete: {operationId: deleteRepository}
  /repos/{owner}/{repo}/releases:
    post: {operationId: createRelease}
  /repos/{owner}/{repo}/contents/{filepath}:
    get: {responses: {200: {schema: {$ref: "#/definitions/File"}}}}
    post:
      operationId: createFile
      parameters: [{in: body, name: body, schema: {properties: {branch: {}, new_branch: {}}}}]
      responses: {201: {schema: {properties: {commit: {properties: {sha: {}}}, content: {$ref: "#/definitions/File"}}}}}
    delete:
      operationId: deleteFile
      parameters: [{in: body, name: body, required: true, schema: {required: [sha], properties: {sha: {}, branch: {}}}}]
  /teams/{id}/members/{username}:
    put: {operationId: addMember, responses: {204: {}}}
    delete: {operationId: removeMember}
