# Needs Kubernetes 1.34 with the feature gate DRAConsumableCapacity.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: hamipy-probe
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: hami-core-gpu.project-hami.io
            capacity:
              requests: { memory: 2000Mi, cores: 30 }
