apiVersion: apps/v1
kind: Deployment
metadata:
  name: prefixmesh-collector
spec:
  replicas: 1 # with more, one sidecar's counters would show up on several and be summed twice
  selector:
    matchLabels: {app.kubernetes.io/name: prefixmesh-collector}
  template:
    metadata:
      labels: {app.kubernetes.io/name: prefixmesh-collector}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: collector
          image: otel/opentelemetry-collector:0.165.0
          args: [--config=/etc/collector/config.yaml]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: TRACES_ENDPOINT # set this to your tracing backend's OTLP/HTTP address
              value: http://tracing:4318
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
            - {name: metrics, containerPort: 8889}
          readinessProbe:
            httpGet: {path: /, port: 13133}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/collector, readOnly: true}
      volumes:
        - name: config
          configMap: {name: prefixmesh-collector}
---
apiVersion: v1
kind: Service
metadata:
  name: prefixmesh-collector
spec:
  selector: {app.kubernetes.io/name: prefixmesh-collector}
  ports:
    - {name: otlp-grpc, port: 4317, appProtocol: grpc}
    - {name: otlp-http, port: 4318}
    - {name: metrics, port: 8889}
