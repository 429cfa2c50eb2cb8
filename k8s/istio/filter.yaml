apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: prefixmesh
spec:
  workloadSelector:
    labels: {prefixmesh: istio}
  configPatches:
    # Every plain HTTP service on port 80 shares this listener, so the filter is off unless a host turns it on.
    - applyTo: HTTP_FILTER
      match:
        context: SIDECAR_OUTBOUND
        listener:
          portNumber: 80
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter: {name: envoy.filters.http.router}
      patch:
        operation: INSERT_BEFORE
        value:
          name: prefixmesh
          disabled: true
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
            grpc_service:
              envoy_grpc:
                # Istio's own cluster for the Service. Change the namespace here if yours is another.
                cluster_name: outbound|9002||prefixmesh-processor.prefixmesh.svc.cluster.local
                authority: prefixmesh-processor
            failure_mode_allow: true # false before any route shapes or stabilises
            status_on_error: {code: ServiceUnavailable}
            message_timeout: 10s
            allow_mode_override: true
            processing_mode:
              request_header_mode: SEND
              request_body_mode: BUFFERED
              request_trailer_mode: SEND
              response_header_mode: SEND
              response_body_mode: STREAMED
              response_trailer_mode: SEND
            metadata_options: {receiving_namespaces: {untyped: [prefixmesh]}}

    - applyTo: VIRTUAL_HOST
      match:
        context: SIDECAR_OUTBOUND
        routeConfiguration:
          vhost: {name: "api.anthropic.com:80"}
      patch:
        operation: MERGE
        value:
          request_headers_to_remove: [x-prefixmesh-workload]
          typed_per_filter_config:
            prefixmesh:
              "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExtProcPerRoute
              overrides: {}

    - applyTo: LISTENER
      match:
        context: SIDECAR_OUTBOUND
        listener: {portNumber: 80}
      patch:
        operation: MERGE
        value: {per_connection_buffer_limit_bytes: 41943040} # 40 MiB; a larger request gets 413
