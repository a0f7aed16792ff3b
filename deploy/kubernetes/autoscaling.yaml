apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: onepass
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: onepass}
  minReplicas: 2
  maxReplicas: 10
  metrics: # on GPUs, scale by the queue instead: see docs/operations/deploy.md
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 65}
  behavior:
    scaleDown: # a new pod has to download, load and fill its cache
      stabilizationWindowSeconds: 600
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: onepass
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: onepass}
