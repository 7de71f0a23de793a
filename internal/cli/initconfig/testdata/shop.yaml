openapi: 3.0.3
info: {title: Shop, version: "1"}
servers:
  - url: https://{region}.shop.example/v2/
    variables: {region: {default: eu}}
components:
  securitySchemes:
    key: {type: apiKey, in: header, name: X-Shop-Token}
  parameters:
    key: {name: Idempotency-Key, in: header}
  responses:
    Made:
      description: Made.
      content: {application/json: {schema: {$ref: "#/components/schemas/Thing"}}}
  schemas:
    Thing:
      allOf:
        - $ref: "#/components/schemas/Thing"
        - properties:
            id: {type: integer}
            parent: {$ref: "#/components/schemas/Thing"}
paths:
  /orders:
    get: {operationId: listOrders}
    post:
      operationId: createOrder
      summary: Place an order
      responses: {"201": {$ref: "#/components/responses/Made"}}
  /orders/{order-id}:
    post: {operationId: updateOrder}
    delete: {operationId: deleteOrder}
  /orders/search:
    post: {operationId: searchOrders}
  /payments:
    post:
      operationId: pay
      parameters: [$ref: "#/components/parameters/key"]
      responses: {"200": {$ref: "#/components/responses/Made"}}
  /payments/{id}/refund:
    post: {operationId: refund}
