# The shards of keyed tables. Pod N is shard N, and its volume keeps that shard's rows.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gradwire-shard
spec:
  serviceName: gradwire-shard
  # A table keeps the number of shards that it was made with, and scaling moves no rows.
  replicas: 2
  # A table needs every shard, so none waits for another to read its checkpoint.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: gradwire-shard }
  template:
    metadata:
      labels: { app: gradwire-shard }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      # --shutdown-grace, then the final checkpoint.
      terminationGracePeriodSeconds: 600
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: gradwire
          # Build the Dockerfile's cpu target, and push it where the cluster can pull it.
          image: gradwire:cpu
          env:
            - { name: GRADWIRE_SERVE_STATE_DIR, value: /var/lib/gradwire }
            - { name: GRADWIRE_SERVE_LOG_FORMAT, value: json }
            - { name: GRADWIRE_SERVE_TLS_CERT, value: /etc/gradwire/tls.crt }
            - { name: GRADWIRE_SERVE_TLS_KEY, value: /etc/gradwire/tls.key }
            - { name: GRADWIRE_SERVE_TOKEN_FILE, value: /etc/gradwire/tokens }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: http, containerPort: 9464 }
          resources:
            requests: { cpu: "4", memory: 8Gi }
            limits: { memory: 8Gi }
          # It compiles its kernels, and reads its checkpoint.
          startupProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            failureThreshold: 6
            timeoutSeconds: 5
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /var/lib/gradwire }
            - { name: tmp, mountPath: /tmp }
            - { name: access, mountPath: /etc/gradwire, readOnly: true }
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: access, secret: { secretName: gradwire } }
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          # Five times a shard's rows and their state: three checkpoints, one being written, and a save.
          requests: { storage: 20Gi }
