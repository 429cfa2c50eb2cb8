# Envoy beside an agent, failing open: without prefixmesh, requests go to the provider unchanged.
# For a policy that shapes or stabilises, use sidecar-fail-closed.yaml.
# Agents use http://127.0.0.1:8080/anthropic, /openai and so on as their base URL. See docs/envoy.md.

admin:
  address: {socket_address: {address: 127.0.0.1, port_value: 9901}}
  allow_paths: [exact: /ready, prefix: /stats]

static_resources:
  listeners:
    - name: agents
      address: {socket_address: {address: 127.0.0.1, port_value: 8080}}
      per_connection_buffer_limit_bytes: 41943040 # 40 MiB; a larger request gets 413
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: agents
                stream_idle_timeout: 3600s # a reasoning model can be silent for a long time
                generate_request_id: false
                server_header_transformation: PASS_THROUGH
                http2_protocol_options: {initial_stream_window_size: 41943040, initial_connection_window_size: 83886080}
                upgrade_configs: [upgrade_type: websocket]

                access_log:
                  - name: envoy.access_loggers.stdout
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
                      log_format:
                        json_format:
                          time: "%START_TIME%"
                          method: "%REQ(:METHOD)%"
                          path: "%PATH(NQ:PATH)%" # without the query, which can hold a key
                          upstream: "%UPSTREAM_CLUSTER%"
                          status: "%RESPONSE_CODE%"
                          flags: "%RESPONSE_FLAGS%"
                          duration_ms: "%DURATION%"
                          route: "%DYNAMIC_METADATA(prefixmesh:route)%"
                          workload: "%DYNAMIC_METADATA(prefixmesh:workload)%"
                          model: "%DYNAMIC_METADATA(prefixmesh:model)%"
                          prefix: "%DYNAMIC_METADATA(prefixmesh:prefix)%"
                          cache: "%DYNAMIC_METADATA(prefixmesh:cache)%"
                          input_tokens: "%DYNAMIC_METADATA(prefixmesh:input_tokens)%"
                          cache_read_tokens: "%DYNAMIC_METADATA(prefixmesh:cache_read_tokens)%"
                          cache_write_tokens: "%DYNAMIC_METADATA(prefixmesh:cache_write_tokens)%"
                          output_tokens: "%DYNAMIC_METADATA(prefixmesh:output_tokens)%"

                http_filters:
                  - name: envoy.filters.http.ext_proc
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
                      grpc_service:
                        envoy_grpc: {cluster_name: prefixmesh}
                        initial_metadata: [{key: x-prefixmesh-routing, value: prefix}] # /anthropic leads to Anthropic
                      failure_mode_allow: true
                      status_on_error: {code: ServiceUnavailable}
                      message_timeout: 10s
                      allow_mode_override: true # lets the processor step aside for upgrades
                      processing_mode:
                        request_header_mode: SEND
                        request_body_mode: BUFFERED
                        request_trailer_mode: SEND
                        response_header_mode: SEND
                        response_body_mode: STREAMED
                        response_trailer_mode: SEND
                      metadata_options: {receiving_namespaces: {untyped: [prefixmesh]}}
                  - name: envoy.filters.http.header_mutation # works when the processor does not
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                      mutations: {request_mutations: [remove_on_match: {key_matcher: {prefix: x-prefixmesh-}}]}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                      suppress_envoy_headers: true

                route_config:
                  request_headers_to_remove: [x-prefixmesh-workload, x-forwarded-proto]
                  virtual_hosts:
                    - name: providers
                      domains: ["*"]
                      routes:
                        - match: {prefix: /anthropic/}
                          route: {cluster: anthropic, host_rewrite_literal: api.anthropic.com, prefix_rewrite: /, timeout: 0s}
                        - match: {prefix: /openai/}
                          route: {cluster: openai, host_rewrite_literal: api.openai.com, prefix_rewrite: /, timeout: 0s}
                        - match: {prefix: /deepseek/}
                          route: {cluster: deepseek, host_rewrite_literal: api.deepseek.com, prefix_rewrite: /, timeout: 0s}
                        - match: {prefix: /bailian/}
                          route: {cluster: bailian, host_rewrite_literal: dashscope.aliyuncs.com, prefix_rewrite: /, timeout: 0s}
                        - match: {prefix: /gemini/}
                          route: {cluster: gemini, host_rewrite_literal: generativelanguage.googleapis.com, prefix_rewrite: /, timeout: 0s}
                        - match: {prefix: /openrouter/}
                          route: {cluster: openrouter, host_rewrite_literal: openrouter.ai, prefix_rewrite: /, timeout: 0s}
                        - match: {prefix: /kimi/}
                          route: {cluster: kimi, host_rewrite_literal: api.moonshot.ai, prefix_rewrite: /, timeout: 0s}
                        - match: {prefix: /glm/}
                          route: {cluster: glm, host_rewrite_literal: api.z.ai, prefix_rewrite: /, timeout: 0s}
                        - match: {prefix: /minimax/}
                          route: {cluster: minimax, host_rewrite_literal: api.minimax.io, prefix_rewrite: /, timeout: 0s}

  clusters:
    - name: prefixmesh
      connect_timeout: 1s
      circuit_breakers: &limits # every open response holds a slot
        thresholds: [{max_connections: 65536, max_pending_requests: 65536, max_requests: 65536}]
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options:
              connection_keepalive: {interval: 10s, timeout: 5s} # notices a frozen processor
      load_assignment:
        cluster_name: prefixmesh
        endpoints: [lb_endpoints: [endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 9002}}}]]

    - name: anthropic
      type: LOGICAL_DNS
      dns_lookup_family: V4_PREFERRED
      circuit_breakers: *limits
      typed_extension_protocol_options: &http1 # HTTP/1.1, which WebSocket upgrades need
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          common_http_protocol_options: {idle_timeout: 50s}
          explicit_http_config: {http_protocol_options: {}}
      load_assignment:
        cluster_name: anthropic
        endpoints: [lb_endpoints: [endpoint: {address: {socket_address: {address: api.anthropic.com, port_value: 443}}}]]
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          sni: api.anthropic.com
          auto_sni_san_validation: true
          common_tls_context: &verified
            validation_context:
              trusted_ca: {filename: /etc/ssl/certs/ca-certificates.crt} # on macOS, /etc/ssl/cert.pem

    - name: openai
      type: LOGICAL_DNS
      dns_lookup_family: V4_PREFERRED
      circuit_breakers: *limits
      typed_extension_protocol_options: *http1
      load_assignment:
        cluster_name: openai
        endpoints: [lb_endpoints: [endpoint: {address: {socket_address: {address: api.openai.com, port_value: 443}}}]]
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          sni: api.openai.com
          auto_sni_san_validation: true
          common_tls_context: *verified

    - name: deepseek
      type: LOGICAL_DNS
      dns_lookup_family: V4_PREFERRED
      circuit_breakers: *limits
      typed_extension_protocol_options: *http1
      load_assignment:
        cluster_name: deepseek
        endpoints: [lb_endpoints: [endpoint: {address: {socket_address: {address: api.deepseek.com, port_value: 443}}}]]
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          sni: api.deepseek.com
          auto_sni_san_validation: true
          common_tls_context: *verified

    - name: bailian
      type: LOGICAL_DNS
      dns_lookup_family: V4_PREFERRED
      circuit_breakers: *limits
      typed_extension_protocol_options: *http1
      load_assignment:
        cluster_name: bailian
        endpoints: [lb_endpoints: [endpoint: {address: {socket_address: {address: dashscope.aliyuncs.com, port_value: 443}}}]]
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          sni: dashscope.aliyuncs.com
          auto_sni_san_validation: true
          common_tls_context: *verified

    - name: gemini
      type: LOGICAL_DNS
      dns_lookup_family: V4_PREFERRED
      circuit_breakers: *limits
      typed_extension_protocol_options: *http1
      load_assignment:
        cluster_name: gemini
        endpoints: [lb_endpoints: [endpoint: {address: {socket_address: {address: generativelanguage.googleapis.com, port_value: 443}}}]]
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          sni: generativelanguage.googleapis.com
          auto_sni_san_validation: true
          common_tls_context: *verified

    - name: openrouter
      type: LOGICAL_DNS
      dns_lookup_family: V4_PREFERRED
      circuit_breakers: *limits
      typed_extension_protocol_options: *http1
      load_assignment:
        cluster_name: openrouter
        endpoints: [lb_endpoints: [endpoint: {address: {socket_address: {address: openrouter.ai, port_value: 443}}}]]
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          sni: openrouter.ai
          auto_sni_san_validation: true
          common_tls_context: *verified

    - name: kimi
      type: LOGICAL_DNS
      dns_lookup_family: V4_PREFERRED
      circuit_breakers: *limits
      typed_extension_protocol_options: *http1
      load_assignment:
        cluster_name: kimi
        endpoints: [lb_endpoints: [endpoint: {address: {socket_address: {address: api.moonshot.ai, port_value: 443}}}]]
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          sni: api.moonshot.ai
          auto_sni_san_validation: true
          common_tls_context: *verified

    - name: glm
      type: LOGICAL_DNS
      dns_lookup_family: V4_PREFERRED
      circuit_breakers: *limits
      typed_extension_protocol_options: *http1
      load_assignment:
        cluster_name: glm
        endpoints: [lb_endpoints: [endpoint: {address: {socket_address: {address: api.z.ai, port_value: 443}}}]]
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          sni: api.z.ai
          auto_sni_san_validation: true
          common_tls_context: *verified

    - name: minimax
      type: LOGICAL_DNS
      dns_lookup_family: V4_PREFERRED
      circuit_breakers: *limits
      typed_extension_protocol_options: *http1
      load_assignment:
        cluster_name: minimax
        endpoints: [lb_endpoints: [endpoint: {address: {socket_address: {address: api.minimax.io, port_value: 443}}}]]
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          sni: api.minimax.io
          auto_sni_san_validation: true
          common_tls_context: *verified
