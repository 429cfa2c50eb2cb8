# The shared store. It needs a Secret named prefixmesh-valkey with the key "password": see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - valkey.yaml
