# The whole probe under Volcano's vGPU plugin.
# The pod succeeds only if its limits hold.
apiVersion: v1
kind: Pod
metadata:
  name: hamipy-probe-volcano
spec:
  schedulerName: volcano
  restartPolicy: Never
  containers:
    - name: probe
      image: hamipy:0.2.0
      args: [probe, --annotations=/etc/podinfo/annotations]
      env: # by default a core limit is off while the pod has its card to itself
        - { name: GPU_CORE_UTILIZATION_POLICY, value: force }
        # for the report
        - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
        - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
        - { name: POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
      resources:
        limits:
          volcano.sh/vgpu-number: 1
          volcano.sh/vgpu-memory: 2000
          volcano.sh/vgpu-cores: 30
      volumeMounts:
        - { name: podinfo, mountPath: /etc/podinfo }
  volumes:
    - name: podinfo
      downwardAPI:
        items:
          - path: annotations
            fieldRef: { fieldPath: metadata.annotations }
