# An agent with the sidecar as a native sidecar container, for Kubernetes 1.29 or later.
# Put in your two images, and first make the ledger's secret. Keep a copy of it elsewhere:
#   kubectl create secret generic sidecar --from-literal=SIDECAR_SECRET="$(openssl rand -hex 32)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: sidecar
data:
  sidecar.yaml: |
    upstreams:
      finance:
        url: https://finance.example/api
    routes:
      - name: freeze-budget
        match: POST /freezes
        key: [request.body.trip]
        undo:
          request: DELETE /freezes/${response.body.id}
---
apiVersion: v1
kind: Service
metadata:
  name: agent
spec:
  clusterIP: None
  selector: {app: agent}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: agent
spec:
  # A second pod starts only on a shared ledger. Migrate this one, and add SIDECAR_STORE_URL to the secret.
  replicas: 1
  serviceName: agent
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      # The sidecar's --drain-delay, then one and a half times the longest route timeout, and a little more.
      terminationGracePeriodSeconds: 230
      automountServiceAccountToken: false
      enableServiceLinks: false   # a service named sidecar-… would set SIDECAR_… variables
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: sidecar
          image: idempotency-sidecar:1
          restartPolicy: Always   # it starts before the agent, and stops after it
          # An agent that is slow to stop could use up the whole grace period. So it has this long, and then the sidecar drains.
          args: [serve, --drain-delay=30s]
          lifecycle:
            preStop:
              exec: {command: [sidecar, drain, "1"]}
          env:
            - name: SIDECAR_POD_NAME   # only the first pod may have a ledger of its own
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          envFrom:
            - secretRef: {name: sidecar}
          # It listens on the pod's loopback, which an httpGet probe cannot reach.
          startupProbe:
            exec: {command: [sidecar, health, --live]}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            exec: {command: [sidecar, health]}
            periodSeconds: 10
            timeoutSeconds: 15
          livenessProbe:
            exec: {command: [sidecar, health, --live]}
            periodSeconds: 30
            timeoutSeconds: 15
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/sidecar, readOnly: true}
            - {name: ledger, mountPath: /data}
      containers:
        - name: agent
          image: your-agent:1
          env:
            - {name: SIDECAR_URL, value: "http://127.0.0.1:8787"}
            - {name: FINANCE_URL, value: "http://127.0.0.1:8787/finance"}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: config
          configMap: {name: sidecar}
  volumeClaimTemplates:
    - metadata:
        name: ledger
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
