apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: transom
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: transom
