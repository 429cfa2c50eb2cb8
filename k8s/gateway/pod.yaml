- {op: test, path: /spec/template/spec/initContainers/1/name, value: prefixmesh-envoy}
- {op: add, path: /spec/template/spec/containers, value: []}
- {op: move, from: /spec/template/spec/initContainers/1, path: /spec/template/spec/containers/0}
- {op: remove, path: /spec/template/spec/containers/0/restartPolicy}
- {op: replace, path: /spec/template/spec/containers/0/command, value: [bash, /etc/envoy/envoy.sh]}
- {op: replace, path: /spec/template/spec/containers/0/args, value: [start, /etc/envoy/$(ENVOY_FILE)]}
- op: add
  path: /spec/template/spec/containers/0/lifecycle
  value: {preStop: {exec: {command: [bash, /etc/envoy/envoy.sh, drain]}}}
- {op: add, path: /spec/template/spec/containers/0/ports, value: [{name: traffic, containerPort: 8080}]}
# Envoy's admin port can drain it here, so it stays on loopback, where the kubelet cannot probe it.
- op: replace
  path: /spec/template/spec/containers/0/startupProbe
  value: {tcpSocket: {port: 8080}, periodSeconds: 1, failureThreshold: 60}
- {op: replace, path: /spec/template/spec/containers/0/livenessProbe, value: {tcpSocket: {port: 8080}}}
- op: replace
  path: /spec/template/spec/containers/0/resources
  value: {requests: {cpu: 250m, memory: 256Mi}, limits: {memory: 2Gi}}
