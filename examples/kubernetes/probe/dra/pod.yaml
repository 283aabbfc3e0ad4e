# The whole probe under HAMi's DRA driver (apply claim.yaml first).
# The pod succeeds only if its limits hold.
apiVersion: v1
kind: Pod
metadata:
  name: hamipy-probe-dra
spec:
  restartPolicy: Never
  resourceClaims:
    - { name: gpu, resourceClaimTemplateName: hamipy-probe }
  containers:
    - name: probe
      image: hamipy:0.2.0
      args: [probe, --expect-memory=2000m, --expect-cores=30]
      env: # by default a core limit is off while the pod has its card to itself
        - { name: GPU_CORE_UTILIZATION_POLICY, value: force }
        # for the report
        - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
        - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
        - { name: POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
      resources:
        claims:
          - name: gpu
