# A shared gateway: agents use http://prefixmesh-gateway/anthropic and so on. It needs ../policy and ../valkey.
# Its pods are the sidecars with no application, so Envoy is the main container and prefixmesh stops after it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../replicated
nameSuffix: -gateway
labels:
  - pairs: {app.kubernetes.io/component: gateway}
    includeSelectors: true
configMapGenerator:
  - name: prefixmesh-envoy
    behavior: merge
    files: [envoy.sh]
patches:
  - path: pod.yaml
    target: {kind: Deployment}
  - patch: "- {op: add, path: /spec/ports, value: [{name: http, port: 80, targetPort: traffic}]}"
    target: {kind: Service}
