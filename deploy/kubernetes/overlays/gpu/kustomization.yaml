# One NVIDIA GPU for each replica, through NVIDIA's device plugin.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../shared-store
patches:
  - path: deployment.yaml
