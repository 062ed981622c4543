# Many replicas, each of which sees the tensors and graphs that any of them stored.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs:
      app.kubernetes.io/name: transom
resources:
  - ../../base
  - autoscaler.yaml
  - disruption-budget.yaml
patches:
  - path: claim.yaml
  - path: deployment.yaml
