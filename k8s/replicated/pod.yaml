apiVersion: apps/v1
kind: Deployment
metadata:
  name: prefixmesh
spec:
  template:
    spec:
      initContainers:
        - name: prefixmesh
          env:
            - {name: PREFIXMESH_WORKLOAD, $patch: delete} # clients name themselves
            - {name: PREFIXMESH_SHUTDOWN_TIMEOUT, value: 10m}
            - {name: PREFIXMESH_BODY_MEMORY, value: "128"}
            - {name: PREFIXMESH_CACHE_MEMORY, value: "192"}
            - {name: GOMEMLIMIT, value: 800MiB}
            - {name: GOMAXPROCS, value: "4"}
          readinessProbe:
            httpGet: {path: /readyz, port: 9464}
            periodSeconds: 2
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 1Gi}
