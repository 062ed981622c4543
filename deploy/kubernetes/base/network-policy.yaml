# In: pods of this namespace, and of any namespace labelled transom-client=true. Out: nothing.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: transom
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: transom
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              transom-client: "true"
      ports:
        - port: http
        - port: grpc
