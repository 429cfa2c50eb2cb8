# Sends requests for http://api.anthropic.com from this namespace's Istio sidecars through ../processor, and then
# to Anthropic over TLS. For another provider, copy what names that host.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - anthropic.yaml
  - filter.yaml
