# A team's own Deployment with the sidecars.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - agent.yaml
components:
  - ../sidecar
  # - ../shaping
images:
  - {name: prefixmesh, newName: registry.example.com/prefixmesh, newTag: v0.1.0}
