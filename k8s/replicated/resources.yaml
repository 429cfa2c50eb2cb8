apiVersion: apps/v1
kind: Deployment
metadata:
  name: prefixmesh
  labels: {prefixmesh: sidecar}
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: prefixmesh}
  template:
    metadata:
      labels: {app.kubernetes.io/name: prefixmesh}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 630 # SDKs give up on a response after 10 minutes
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: prefixmesh}
---
apiVersion: v1
kind: Service
metadata:
  name: prefixmesh
spec:
  selector: {app.kubernetes.io/name: prefixmesh}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: prefixmesh
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: prefixmesh}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: prefixmesh
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: prefixmesh}
  minReplicas: 3
  maxReplicas: 12
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: prefixmesh
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: prefixmesh}
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {prefixmesh: client}
      ports: [port: traffic]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [port: mesh-admin]
