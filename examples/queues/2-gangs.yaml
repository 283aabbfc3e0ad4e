# On a card of 8192 MiB 2 x 6000 MiB starts neither worker, and 2 x 2000 MiB runs.
#
#   HAMIPY_SIM_CARDS=8192 hamipy apply --sim -f 2-gangs.yaml
#   hamipy get podgroup
#   hamipy delete job fits
#   hamipy describe job too-big
#   hamipy delete --all
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: too-big
spec:
  schedulerName: volcano
  minAvailable: 2
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: main
              command: [sleep, "3600"]
              resources:
                limits:
                  volcano.sh/vgpu-number: 1
                  volcano.sh/vgpu-memory: 6000
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: fits
spec:
  schedulerName: volcano
  minAvailable: 2
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: main
              command: [sleep, "3600"]
              resources:
                limits:
                  volcano.sh/vgpu-number: 1
                  volcano.sh/vgpu-memory: 2000
