# The policy that every sidecar and replica in a namespace reads. Nothing else includes it, so that deploying an
# application never changes the policy.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: prefixmesh-policy
    files: [policy.yaml]
    options: {disableNameSuffixHash: true} # the name stays, so a change is reloaded and no pod restarts
