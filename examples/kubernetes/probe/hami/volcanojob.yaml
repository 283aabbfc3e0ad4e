# Two probes at once under HAMi.
# HAMi's scheduler places the pods, so they do not start as a gang.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: hamipy-probe-hami
spec:
  schedulerName: hami-scheduler
  minAvailable: 2
  policies:
    - { event: PodFailed, action: AbortJob }
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          restartPolicy: Never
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
                limits:
                  nvidia.com/gpu: 1
                  nvidia.com/gpumem: 2000
                  nvidia.com/gpucores: 30
