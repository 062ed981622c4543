apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: transom-store
spec:
  # Add a storageClassName if the default class cannot be mounted on several nodes.
  accessModes: [ReadWriteMany]
