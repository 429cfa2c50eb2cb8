# An OpenTelemetry Collector for the mesh's spans and metrics, and ConfigMaps for Grafana and Prometheus.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - collector.yaml
configMapGenerator:
  - name: prefixmesh-collector
    files: [config.yaml=collector-config.yaml]
  - name: prefixmesh-dashboard
    files: [prefixmesh.json=grafana-dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"} # what Grafana's sidecar looks for
  - name: prefixmesh-alerts
    files: [alerts.yaml]
    options:
      disableNameSuffixHash: true
