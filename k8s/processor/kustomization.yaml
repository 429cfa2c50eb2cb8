# Replicas of prefixmesh alone, at prefixmesh-processor:9002, for an Envoy that you already run, such as
# ../istio or ../envoy-gateway. It needs ../policy and ../valkey.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../replicated
nameSuffix: -processor
labels:
  - pairs: {app.kubernetes.io/component: processor}
    includeSelectors: true
patches:
  - path: pod.yaml
    target: {kind: Deployment}
  - patch: "- {op: add, path: /spec/ports, value: [{name: grpc, port: 9002, targetPort: traffic, appProtocol: kubernetes.io/h2c}]}"
    target: {kind: Service}
  - patch: "{apiVersion: v1, kind: ConfigMap, metadata: {name: prefixmesh-envoy}, $patch: delete}"
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: prefixmesh}
      spec: {template: {spec: {volumes: [{name: prefixmesh-envoy, $patch: delete}]}}}
