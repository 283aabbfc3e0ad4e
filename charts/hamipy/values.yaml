image:
  repository: hamipy # the image that you built and pushed
  tag: "" # default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# What puts libvgpu.so into pods, and where it keeps things on a node.
injector:
  name: hami # hami, volcano, dra or kai
  libraryDir: /usr/local/vgpu # libvgpu.so, ld.so.preload and the pods' folders
  oldSliceDir: /tmp/vgpu # Volcano's plugin up to 1.11 keeps the pods' folders here; "" for none
  sharedDir: /tmp/vgpulock # mounted in every GPU pod
  keepMonitor: false # its own monitor stays, and settles priority (--observe)

# enforce, audit or off. The label hamipy/mode on a node or a namespace outranks it.
mode: enforce
memoryMode: "" # for one limit alone
coresMode: ""
podModes: false # let a pod choose its mode, by that label or annotation
grace: "" # how far pods may pass their memory limit, such as 10% or 512m
lend: false # lend idle GPU time to busy pods
parkIdle: "" # experimental: park pods with HAMIPY_PARK=on once they are idle this long, such as 10m
events: true # put an Event on a pod that is refused memory
prune: 7d # delete the folder of a deleted pod once it has been idle this long; "" for never
legacyMetrics: false # export HAMi's old metric names as well

canary:
  enabled: false # run only on the nodes that have these labels
  nodeSelector:
    hamipy/canary: "true"
  grace: 10% # unless `grace` is set

# These three need the Prometheus operator, or Grafana's sidecar.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
rules:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

nodeSelector: {}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: # either label marks a GPU node
        - matchExpressions:
            - { key: gpu, operator: In, values: ["on"] }
        - matchExpressions:
            - { key: nvidia.com/gpu.present, operator: In, values: ["true"] }
tolerations:
  - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
  - { key: volcano.sh/gpu-memory, operator: Exists, effect: NoSchedule }
priorityClassName: system-node-critical
runtimeClassName: "" # where NVIDIA's is not the default runtime, for the metrics of whole cards

resources:
  coordinator: # `kubectl hamipy` runs its commands here too
    requests: { cpu: 20m, memory: 100Mi }
    limits: { memory: 512Mi }
  installer:
    requests: { cpu: 5m, memory: 32Mi }
    limits: { memory: 256Mi }
