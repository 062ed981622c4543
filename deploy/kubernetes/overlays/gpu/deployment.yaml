apiVersion: apps/v1
kind: Deployment
metadata:
  name: transom
spec:
  # A surge would wait for a spare GPU, which a full cluster never has.
  strategy:
    rollingUpdate:
      maxUnavailable: 1
      maxSurge: 0
  template:
    spec:
      # Whichever nodes have GPUs; push the image for both architectures.
      nodeSelector:
        kubernetes.io/arch: null
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      containers:
        - name: transom
          env:
            # Or a pod whose driver did not load would serve from its CPU.
            - name: TRANSOM_REQUIRE_GPU
              value: "true"
          resources:
            limits:
              nvidia.com/gpu: 1
