# A server that holds variables. Its clients name the pod: gradwire-trainer-0.gradwire-trainer:50051.
apiVersion: v1
kind: Service
metadata:
  name: gradwire-trainer
spec:
  clusterIP: None
  selector: { app: gradwire-trainer }
  ports:
    - { name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc }
    - { name: http, port: 9464, targetPort: http }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gradwire-trainer
spec:
  serviceName: gradwire-trainer
  # Each pod has variables of its own: they are not copies of each other.
  replicas: 1
  selector:
    matchLabels: { app: gradwire-trainer }
  template:
    metadata:
      labels: { app: gradwire-trainer }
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
          image: gradwire:cuda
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
            requests: { cpu: "4", memory: 8Gi, nvidia.com/gpu: 1 }
            limits: { memory: 8Gi, nvidia.com/gpu: 1 }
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
          # Five times the variables: three checkpoints, one being written, and a save.
          requests: { storage: 100Gi }
