apiVersion: apps/v1
kind: Deployment
metadata:
  name: transom
spec:
  # The autoscaler sets the number of replicas.
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
