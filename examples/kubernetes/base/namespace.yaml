apiVersion: v1
kind: Namespace
metadata:
  name: hamipy
  labels:
    pod-security.kubernetes.io/enforce: privileged # the only level that allows hostPath
