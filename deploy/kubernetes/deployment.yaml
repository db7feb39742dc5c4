apiVersion: apps/v1
kind: Deployment
metadata:
  name: gradwire
spec:
  # The autoscaler sets the number of replicas.
  strategy:
    # An old pod goes first, since a new one could wait for ever for a spare GPU.
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  selector:
    matchLabels: { app: gradwire }
  template:
    metadata:
      labels: { app: gradwire }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      # The preStop pause, then --shutdown-grace, and a margin.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: gradwire
          # Build the Dockerfile's cuda target, and push it where the cluster can pull it.
          image: gradwire:cuda
          env:
            # Variables need one server; see trainer.yaml.
            - { name: GRADWIRE_SERVE_STATELESS, value: "true" }
            - { name: GRADWIRE_SERVE_LOG_FORMAT, value: json }
            - { name: GRADWIRE_SERVE_TLS_CERT, value: /etc/gradwire/tls.crt }
            - { name: GRADWIRE_SERVE_TLS_KEY, value: /etc/gradwire/tls.key }
            - { name: GRADWIRE_SERVE_TOKEN_FILE, value: /etc/gradwire/tokens }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: http, containerPort: 9464 }
          resources:
            requests: { cpu: "4", memory: 8Gi, nvidia.com/gpu: 1 }
            limits: { memory: 8Gi, nvidia.com/gpu: 1 }
          # A first start on a new kind of CPU or card compiles the kernels.
          startupProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            failureThreshold: 6
            timeoutSeconds: 5
          lifecycle:
            # Lets the Service stop sending new calls first.
            preStop:
              exec: { command: [sleep, "5"] }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: access, mountPath: /etc/gradwire, readOnly: true }
      volumes:
        - { name: tmp, emptyDir: {} }
        # kubectl create secret generic gradwire --from-file=tls.crt --from-file=tls.key --from-file=tokens
        - { name: access, secret: { secretName: gradwire } }
