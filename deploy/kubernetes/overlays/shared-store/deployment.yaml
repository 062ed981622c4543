apiVersion: apps/v1
kind: Deployment
metadata:
  name: transom
spec:
  template:
    spec:
      containers:
        - name: transom
          env:
            - name: TRANSOM_STORE
              value: /var/lib/transom
          volumeMounts:
            - name: store
              mountPath: /var/lib/transom
      volumes:
        - name: store
          persistentVolumeClaim:
            claimName: transom-store
