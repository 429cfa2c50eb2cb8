apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: prefixmesh-valkey
spec:
  replicas: 1 # a restart loses nothing, while a failover would lose the newest forms
  serviceName: prefixmesh-valkey
  selector:
    matchLabels: {app.kubernetes.io/name: prefixmesh-valkey}
  template:
    metadata:
      labels: {app.kubernetes.io/name: prefixmesh-valkey}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          image: valkey/valkey:9.1.0
          command: [valkey-server]
          args: [
            --bind, 0.0.0.0, --port, "6379", --requirepass, $(PASSWORD),
            --dir, /data, --save, "", --appendonly, "yes", --appendfsync, always,
            --maxmemory, 1gb, --maxmemory-policy, noeviction,
          ]
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: prefixmesh-valkey, key: password}}
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: 6379}
            periodSeconds: 1 # shaped conversations wait for it
          livenessProbe:
            tcpSocket: {port: 6379}
            initialDelaySeconds: 30
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {memory: 2Gi} # rewriting the append-only file forks the process
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 8Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: prefixmesh-valkey
spec:
  selector: {app.kubernetes.io/name: prefixmesh-valkey}
  ports:
    - {name: tcp-valkey, port: 6379}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: prefixmesh-valkey
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: prefixmesh-valkey}
  ingress:
    - from:
        - podSelector:
            matchLabels: {prefixmesh-store: client}
      ports: [port: 6379]
