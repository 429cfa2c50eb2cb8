apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels: {prefixmesh-store: client} # passes Valkey's network policy
    spec:
      initContainers:
        - name: prefixmesh
          env:
            - {name: PREFIXMESH_STORE, value: "redis://prefixmesh-valkey:6379?password_file=/run/secrets/valkey/password"}
            - {name: PREFIXMESH_STORE_SIZE, $patch: delete}
          volumeMounts:
            - {mountPath: /var/lib/prefixmesh, $patch: delete}
            - {name: prefixmesh-valkey, mountPath: /run/secrets/valkey, readOnly: true}
        - name: prefixmesh-envoy
          env:
            - {name: ENVOY_FILE, value: sidecar-fail-closed.yaml}
      volumes:
        - {name: prefixmesh-store, $patch: delete}
        - name: prefixmesh-valkey
          secret: {secretName: prefixmesh-valkey}
