# Adds prefixmesh and Envoy to each Deployment, StatefulSet, DaemonSet and Job that has the label prefixmesh=sidecar.
# It fails open and keeps its store in the pod, which suits cache hints. For more, add ../shaping after it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - ../../envoy
patches:
  - path: pod.yaml
    target: {kind: Deployment|StatefulSet|DaemonSet|Job, labelSelector: prefixmesh=sidecar}
