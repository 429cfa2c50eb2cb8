# A Gateway that sends requests for /anthropic through ../processor, and then to Anthropic over TLS.
# Envoy Gateway must have the Backend API enabled, and its proxies' namespace the label prefixmesh=client.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - gateway.yaml
  - anthropic.yaml
