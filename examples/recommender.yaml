# Two workers for recommender.py, with their tables on the pods of deploy/kubernetes/shards.
apiVersion: v1
kind: Service
metadata:
  name: recommender
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { job-name: recommender }
---
# torchrun's own ports have no authentication, so only the workers may reach each other.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: recommender
spec:
  podSelector:
    matchLabels: { job-name: recommender }
  ingress:
    - from:
        - podSelector:
            matchLabels: { job-name: recommender }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: recommender
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: recommender
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          # Yours, with PyTorch, gradwire, the examples folder and the data in ./movielens.
          image: worker
          command:
            - torchrun
            - --nnodes=2
            - --node-rank=$(INDEX)
            - --master-addr=recommender-0.recommender
            - examples/recommender.py
            - train
            - --data=movielens
            - --ca=/etc/gradwire/ca.crt
            - gradwire-shard-0.gradwire-shard:50051
            - gradwire-shard-1.gradwire-shard:50051
          env:
            - name: INDEX
              valueFrom:
                fieldRef: { fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']" }
            - name: GRADWIRE_TOKEN
              valueFrom:
                secretKeyRef: { name: gradwire-worker, key: token }
          resources:
            requests: { cpu: "2", memory: 1Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: access, mountPath: /etc/gradwire, readOnly: true }
      volumes:
        - { name: tmp, emptyDir: {} }
        - name: access
          secret: { secretName: gradwire-worker, items: [{ key: ca.crt, path: ca.crt }] }
