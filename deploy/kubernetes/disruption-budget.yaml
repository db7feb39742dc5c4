apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gradwire
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: gradwire }
