# Every replica sees the tensors and graphs that any of them stored.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
  - claim.yaml
patches:
  - path: deployment.yaml
