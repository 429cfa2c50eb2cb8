apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: llm
spec:
  gatewayClassName: eg
  infrastructure:
    parametersRef: {group: gateway.envoyproxy.io, kind: EnvoyProxy, name: llm}
  listeners:
    - {name: http, protocol: HTTP, port: 80}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyProxy
metadata:
  name: llm
spec:
  shutdown: {drainTimeout: 600s}
  provider:
    type: Kubernetes
    kubernetes:
      envoyService: {type: ClusterIP} # the default is a load balancer, and keys travel here in plain text
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata:
  name: prefixmesh
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: Gateway, name: llm}
  extProc:
    - backendRefs:
        - {name: prefixmesh-processor, port: 9002}
      backendSettings:
        circuitBreaker: {maxConnections: 65536, maxPendingRequests: 65536, maxParallelRequests: 65536}
      failOpen: true # false before any route shapes or stabilises
      statusOnError: 503
      messageTimeout: 10s
      processingMode:
        allowModeOverride: true
        request: {body: Buffered}
        response: {body: Streamed}
      metadata: {writableNamespaces: [prefixmesh]}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: ClientTrafficPolicy
metadata:
  name: prefixmesh
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: Gateway, name: llm}
  connection: {bufferLimit: 40Mi} # a larger request gets 413; the default is 32 KiB
  http2: {initialStreamWindowSize: 40Mi, initialConnectionWindowSize: 80Mi}
  timeout:
    http: {streamIdleTimeout: 1h}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata:
  name: prefixmesh
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: Gateway, name: llm}
  circuitBreaker: {maxConnections: 65536, maxPendingRequests: 65536, maxParallelRequests: 65536}
  timeout:
    http: {requestTimeout: 0s} # the default of 15 s covers the whole response
