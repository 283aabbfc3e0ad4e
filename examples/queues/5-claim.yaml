# A claim of two cards with 8Gi on each counts 16Gi against its queue.
#
#   HAMIPY_SIM_CARDS=8192,8192,8192,8192,8192,8192,8192,8192 hamipy apply --sim -f 5-claim.yaml
#   hamipy get queue dra -o yaml
#   hamipy delete --all
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: dra
spec:
  capability:
    deviceclass/hami-core-gpu.project-hami.io: 8
    cores.deviceclass/hami-core-gpu.project-hami.io: 800
    memory.deviceclass/hami-core-gpu.project-hami.io: 24Gi
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-cards
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: hami-core-gpu.project-hami.io
            count: 2
            capacity:
              requests:
                cores: 50
                memory: 8Gi
---
apiVersion: v1
kind: Pod
metadata:
  generateName: claimant-
  annotations:
    scheduling.volcano.sh/queue-name: dra
spec:
  schedulerName: volcano
  resourceClaims:
    - name: gpu
      resourceClaimTemplateName: two-cards
  containers:
    - name: main
      command: [sleep, "3600"]
      resources:
        claims:
          - name: gpu
