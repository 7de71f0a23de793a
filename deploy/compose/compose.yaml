# An agent, its sidecar, the API that it calls, and Jaeger. In this folder:
#   docker compose up --build
#   docker compose exec sidecar sidecar console
name: idempotency-sidecar

services:
  # This only holds the network that the agent and the sidecar share. If either held it, its restart would cut the other off.
  network:
    image: python:3.13-slim
    command: [sleep, infinity]
    ports: ["127.0.0.1:8788:8788"]
    init: true
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped

  sidecar:
    build: ../..
    environment:
      SIDECAR_ADMIN_LISTEN: 0.0.0.0:8788
      FINANCE_URL: http://finance:9000
      OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
    volumes:
      - ./config:/etc/sidecar:ro   # the folder, so that an edit is seen and reloaded
      - ledger:/data
    network_mode: service:network
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 200s        # one and a half times the longest route timeout, and a little more
    depends_on: [finance, jaeger]

  agent:
    image: python:3.13-slim
    command: [python, /app/agent.py]
    environment:
      SIDECAR_URL: http://127.0.0.1:8787
    volumes: ["./agent.py:/app/agent.py:ro"]
    network_mode: service:network  # it shares loopback with the sidecar, so no token is needed
    depends_on:
      sidecar: {condition: service_healthy}

  finance:
    image: python:3.13-slim
    command: [python, -u, /app/finance.py, 0.0.0.0, "9000"]
    volumes: ["./finance.py:/app/finance.py:ro"]
    init: true

  jaeger:
    image: jaegertracing/jaeger:2.5.0
    ports: ["127.0.0.1:16686:16686"]

volumes:
  ledger:
