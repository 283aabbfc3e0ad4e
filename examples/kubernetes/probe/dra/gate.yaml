# A gate under HAMi's DRA driver (apply claim.yaml first).
# The workload starts only if its memory limit holds.
apiVersion: v1
kind: Pod
metadata:
  name: hamipy-gate-dra
spec:
  restartPolicy: Never
  resourceClaims:
    - { name: gpu, resourceClaimTemplateName: hamipy-probe }
  containers:
    - name: main
      image: hamipy:0.2.0 # your own image, with hamipy installed
      command: [hamipy, probe, --quick, --expect-memory=2000m, --]
      args: [python, -c, "print('the workload starts here')"]
      env: # for the report
        - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
        - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
        - { name: POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
      resources:
        claims:
          - name: gpu
