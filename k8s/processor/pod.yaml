- {op: test, path: /spec/template/spec/initContainers/0/name, value: prefixmesh}
- {op: add, path: /spec/template/spec/containers, value: []}
- {op: move, from: /spec/template/spec/initContainers/0, path: /spec/template/spec/containers/0}
- {op: remove, path: /spec/template/spec/initContainers}
- {op: remove, path: /spec/template/spec/containers/0/restartPolicy}
- {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: PREFIXMESH_EXTPROC, value: "0.0.0.0:9002"}}
- {op: add, path: /spec/template/spec/containers/0/ports/-, value: {name: traffic, containerPort: 9002}}
# Gives the Service time to drop this pod before it refuses new streams.
- {op: add, path: /spec/template/spec/containers/0/lifecycle, value: {preStop: {sleep: {seconds: 5}}}}
