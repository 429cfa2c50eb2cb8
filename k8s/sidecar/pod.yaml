apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      # Native sidecars start in this order before the application, and stop in reverse after it, so its last
      # streams finish. Neither has a readiness probe, which would take the whole pod out of service.
      initContainers:
        - name: prefixmesh
          image: prefixmesh
          restartPolicy: Always
          args: [serve]
          env:
            - {name: PREFIXMESH_POLICY, value: /etc/prefixmesh/policy.yaml}
            - {name: PREFIXMESH_PROXY, value: "off"}
            - {name: PREFIXMESH_ADMIN, value: "0.0.0.0:9464"} # for the kubelet and Prometheus
            - {name: PREFIXMESH_STORE, value: /var/lib/prefixmesh}
            - {name: PREFIXMESH_STORE_SIZE, value: "256"}
            - {name: PREFIXMESH_LOG, value: "-"}
            - {name: PREFIXMESH_BODY_MEMORY, value: "64"}
            - {name: GOMEMLIMIT, value: 400MiB} # below the memory limit
            - {name: GOMAXPROCS, value: "2"} # with no CPU limit Go would spread over the whole node, which costs CPU
            - name: PREFIXMESH_WORKLOAD
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['app.kubernetes.io/name']"}}
          ports:
            - {name: mesh-admin, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: 9464}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: 9464}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 96Mi}
            limits: {memory: 512Mi} # no CPU limit: throttling would delay every request
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: prefixmesh-policy, mountPath: /etc/prefixmesh, readOnly: true} # a subPath would never be updated
            - {name: prefixmesh-store, mountPath: /var/lib/prefixmesh}

        - name: prefixmesh-envoy
          image: envoyproxy/envoy:v1.40.0
          restartPolicy: Always
          command: [envoy]
          args:
            - --config-path
            - /etc/envoy/$(ENVOY_FILE)
            - --config-yaml # opens /ready and /stats, and nothing else, to the kubelet and Prometheus
            - "admin: {address: {socket_address: {address: 0.0.0.0}}}"
            - --concurrency
            - "1"
            - --disable-hot-restart
            - --log-level
            - warn
          env:
            - {name: ENVOY_FILE, value: sidecar.yaml}
          startupProbe:
            httpGet: {path: /ready, port: 9901}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /ready, port: 9901}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 512Mi} # it holds each request whole
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: prefixmesh-envoy, mountPath: /etc/envoy, readOnly: true}

      volumes:
        - name: prefixmesh-policy
          configMap: {name: prefixmesh-policy}
        - name: prefixmesh-envoy
          configMap: {name: prefixmesh-envoy}
        - name: prefixmesh-store
          emptyDir: {sizeLimit: 300Mi}
