apiVersion: apps/v1
kind: Deployment
metadata:
  name: review-agent
  labels: {prefixmesh: sidecar}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: review-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: review-agent} # its workload in reports and policies
    spec:
      terminationGracePeriodSeconds: 120 # for the agent's last stream, and then the sidecars
      containers:
        - name: agent
          image: registry.example.com/review-agent:v1
          env:
            - {name: ANTHROPIC_BASE_URL, value: "http://127.0.0.1:8080/anthropic"}
            - {name: OPENAI_BASE_URL, value: "http://127.0.0.1:8080/openai/v1"}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
