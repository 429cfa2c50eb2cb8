# prefixmesh sees a request before it is rewritten, so the policy needs a route for each prefix:
#   - {name: anthropic, match: {path_prefix: /anthropic}, upstream: "https://api.anthropic.com"}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: anthropic
spec:
  parentRefs: [name: llm]
  rules:
    - matches:
        - path: {type: PathPrefix, value: /anthropic}
      filters:
        - type: URLRewrite
          urlRewrite:
            hostname: api.anthropic.com
            path: {type: ReplacePrefixMatch, replacePrefixMatch: /}
        - type: RequestHeaderModifier
          requestHeaderModifier: {remove: [x-prefixmesh-workload]}
      backendRefs:
        - {group: gateway.envoyproxy.io, kind: Backend, name: anthropic}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: Backend
metadata:
  name: anthropic
spec:
  endpoints:
    - fqdn: {hostname: api.anthropic.com, port: 443}
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata:
  name: anthropic
spec:
  targetRefs:
    - {group: gateway.envoyproxy.io, kind: Backend, name: anthropic}
  validation: {wellKnownCACertificates: System, hostname: api.anthropic.com}
