# One event loop moves all of a server's bytes, so a pod is near its limit at about one busy core.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: gradwire
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: gradwire }
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: AverageValue, averageValue: 700m }
  behavior:
    # A pod that goes takes its resident tensors along, so shrink slowly.
    scaleDown: { stabilizationWindowSeconds: 900 }
