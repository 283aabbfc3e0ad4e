# Rendered from charts/hamipy by `make manifests`.
# The base on chosen nodes alone, with grace for the changeover:
#   kubectl label node NAME hamipy/canary=true
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
patches:
  - target: { kind: DaemonSet, name: hamipy }
    patch: |
      - {"op": "add", "path": "/spec/template/spec/nodeSelector", "value": {"hamipy/canary": "true"}}
      - {"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--grace=10%"}
