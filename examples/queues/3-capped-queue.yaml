# A queue's capability holds even when the card has room.
#
#   HAMIPY_SIM_CARDS=8192 hamipy apply --sim -f 3-capped-queue.yaml
#   hamipy delete job within
#   hamipy describe job over
#   hamipy delete --all
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: capped
spec:
  capability:
    volcano.sh/vgpu-number: 2
    volcano.sh/vgpu-memory: 4000
    volcano.sh/vgpu-cores: 60
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: within
spec:
  schedulerName: volcano
  queue: capped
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
                  volcano.sh/vgpu-memory: 1000
                  volcano.sh/vgpu-cores: 30
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: over
spec:
  schedulerName: volcano
  queue: capped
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
                  volcano.sh/vgpu-memory: 3000
                  volcano.sh/vgpu-cores: 30
