apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: transom-store
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
