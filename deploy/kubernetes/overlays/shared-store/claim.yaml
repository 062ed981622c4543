apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: transom-store
  labels:
    app.kubernetes.io/name: transom
spec:
  # Add a storageClassName if the default class cannot be mounted on several nodes.
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 20Gi
