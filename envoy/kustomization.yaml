# These files as a ConfigMap, for k8s/. Envoy does not reload them, so the name has a hash and a change rolls the pods.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: prefixmesh-envoy
    files: [sidecar.yaml, sidecar-fail-closed.yaml]
