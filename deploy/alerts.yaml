# Prometheus alert rules for the sidecar. Replicas share one ledger, so its gauges are taken by max.
groups:
  - name: idempotency-sidecar
    rules:
      - alert: SidecarEffectUnknown
        expr: max(sidecar_effects_oldest_age_seconds{state="unknown"}) > 600
        labels: {severity: page}
        annotations:
          summary: A call may or may not have taken effect, and no lookup has settled it.
          description: Run `sidecar effects list --state unknown`.
      - alert: SidecarRunStuck
        expr: max(sidecar_runs{state="stuck"}) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: An undo or a deferred send has failed, and waits for a person.
          description: Run `sidecar runs list --state stuck`.
      - alert: SidecarRunOverdue
        expr: max(sidecar_runs_overdue) > 0
        labels: {severity: page}
        annotations:
          summary: An undo or a deferred send has waited for its upstream for more than five minutes.
          description: Run `sidecar runs list --state undoing` or `--state committing`, and then `sidecar runs show RUN`.
      - alert: SidecarEffectContradicted
        expr: max(sidecar_effects{state="contradicted"}) > 0
        labels: {severity: page}
        annotations:
          summary: A late response contradicts what was decided about an effect.
          description: Run `sidecar effects list --state contradicted`.
      - alert: SidecarRunIdle
        expr: max(sidecar_runs{state="idle"}) > 0
        labels: {severity: ticket}
        annotations:
          summary: An open run has been idle for an hour, and has something to send or to undo.
          description: Run `sidecar runs list --state idle`.
      - alert: SidecarLedgerDown
        expr: sidecar_ledger_up == 0 or sum by (instance) (rate(sidecar_calls_total{code="ledger-unavailable"}[2m])) > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The ledger is full, damaged or out of reach, so guarded calls are refused.
      - alert: SidecarEffectHeld
        expr: max(sidecar_effects_oldest_age_seconds{state="held"}) > 4 * 3600
        labels: {severity: ticket}
        annotations:
          summary: A call has waited four hours for approval, or for its run's commit.
          description: Run `sidecar effects list --state held`.
      - alert: SidecarPaused
        expr: max(sidecar_pauses) > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: New effects have been paused for an hour.
          description: Run `sidecar pauses`.
      - alert: SidecarLedgerSlow
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(sidecar_ledger_sync_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Writes to the ledger are slow, and every first call waits for two.
