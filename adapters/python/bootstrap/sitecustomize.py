"""Python imports this at its start, because `sidecar run` puts this folder first on PYTHONPATH."""

import idempotency_sidecar

idempotency_sidecar.install()
