# Takes OTLP from every sidecar, sends spans on to a tracing backend, and offers the metrics to Prometheus.
extensions:
  health_check:
    endpoint: ${env:POD_IP}:13133

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:POD_IP}:4317
      http:
        endpoint: ${env:POD_IP}:4318

processors:
  memory_limiter:
    check_interval: 1s
    limit_percentage: 80
    spike_limit_percentage: 20
  batch: {}

exporters:
  otlp_http:
    endpoint: ${env:TRACES_ENDPOINT}
  prometheus:
    endpoint: ${env:POD_IP}:8889

service:
  extensions: [health_check]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp_http]
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [prometheus]
