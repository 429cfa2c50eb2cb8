# What ../gateway and ../processor have in common. It is not applied by itself.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - resources.yaml
components:
  - ../sidecar
  - ../shaping
patches:
  - path: pod.yaml
