apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata:
  name: anthropic
spec:
  hosts: [api.anthropic.com]
  exportTo: ["."]
  resolution: DNS
  ports:
    - {number: 80, name: http, protocol: HTTP, targetPort: 443}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata:
  name: anthropic
spec:
  host: api.anthropic.com
  exportTo: ["."]
  trafficPolicy:
    portLevelSettings:
      - port: {number: 80}
        tls: {mode: SIMPLE, sni: api.anthropic.com, subjectAltNames: [api.anthropic.com]}
