# Rendered from charts/hamipy by `make manifests`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hamipy
resources:
  - namespace.yaml
  - rbac.yaml
  - daemonset.yaml
images:
  - name: hamipy
    newName: hamipy # the image that you built and pushed
    newTag: 0.2.0
