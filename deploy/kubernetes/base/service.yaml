apiVersion: v1
kind: Service
metadata:
  name: transom
spec:
  ports:
    - name: http
      port: 8000
      targetPort: http
      appProtocol: http
