# Two workers for distributed_training.py, with their tables on two pods of deploy/kubernetes/trainer.yaml.
apiVersion: v1
kind: Service
metadata:
  name: names
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { job-name: names }
---
# torchrun's own ports have no authentication, so only the workers may reach each other.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: names
spec:
  podSelector:
    matchLabels: { job-name: names }
  ingress:
    - from:
        - podSelector:
            matchLabels: { job-name: names }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: names
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: names
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: worker
          # Yours, with PyTorch, gradwire and the examples folder.
          image: worker
          command:
            - torchrun
            - --nnodes=2
            - --node-rank=$(INDEX)
            - --master-addr=names-0.names
            - examples/distributed_training.py
            - --ca=/etc/gradwire/ca.crt
            - gradwire-trainer-0.gradwire-trainer:50051
            - gradwire-trainer-1.gradwire-trainer:50051
          env:
            - name: INDEX
              valueFrom:
                fieldRef: { fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']" }
            - name: GRADWIRE_TOKEN
              valueFrom:
                secretKeyRef: { name: gradwire-worker, key: token }
          resources:
            requests: { cpu: "2", memory: 1Gi }
          volumeMounts:
            - { name: access, mountPath: /etc/gradwire, readOnly: true }
      volumes:
        - name: access
          secret: { secretName: gradwire-worker, items: [{ key: ca.crt, path: ca.crt }] }
