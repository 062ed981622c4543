# One replica, with its store on a volume of its own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs:
      app.kubernetes.io/name: transom
    includeSelectors: true
resources:
  - deployment.yaml
  - service.yaml
  - claim.yaml
  - network-policy.yaml
images:
  # Add newName: the registry that you pushed the image to.
  - name: transom
    newTag: 0.1.0
