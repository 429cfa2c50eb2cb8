# Makes sidecars safe for a policy that shapes or stabilises: Envoy fails closed, and the store is ../valkey.
# List it after ../sidecar.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: pod.yaml
    target: {kind: Deployment|StatefulSet|DaemonSet|Job, labelSelector: prefixmesh=sidecar}
