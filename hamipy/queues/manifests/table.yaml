# What becomes of every field and name in a manifest. An entry is `NAMES` or `NAMES | TEXT`.
#   honoured  It takes effect. `name:Type` says which part of this table holds its own fields.
#   harmless  It is accepted with a notice, and TEXT may say why it is ignored.
#   refused   TEXT says how to write it. With no TEXT it is reported as unknown.
# `like` adds another part's entries. A whole name outranks a pattern, and the first pattern wins.
Kinds:
  honoured: [Job Pod Deployment Queue PriorityClass ResourceClaim ResourceClaimTemplate]
  harmless:
    - Namespace DeviceClass Service Ingress NetworkPolicy ServiceAccount Role RoleBinding ClusterRole
      ClusterRoleBinding PersistentVolume PersistentVolumeClaim StorageClass ConfigMap Secret
      PodDisruptionBudget HyperNode
  refused:
    - ReplicaSet StatefulSet DaemonSet | write it as a Deployment
    - PodGroup CronJob JobFlow JobTemplate | write it as a Volcano Job, whose tasks are one gang
    - ResourceQuota LimitRange | give a Queue a `capability`
Object: {honoured: ["apiVersion kind metadata:Metadata"], harmless: [status | the status is hamipy's to write]}
Metadata:
  honoured: ["name generateName namespace labels:Marks annotations:Marks"]
  harmless:
    - uid creationTimestamp deletionTimestamp deletionGracePeriodSeconds resourceVersion generation
      managedFields ownerReferences finalizers selfLink

Job: {like: Object, honoured: ["spec:JobSpec"]}
JobSpec:
  honoured:
    - queue schedulerName tasks:Task minAvailable minSuccess maxRetry policies:Policy plugins
      priorityClassName
  harmless: [volumes runningEstimate networkTopology, ttlSecondsAfterFinished | a job stays until it is deleted]
Task:
  honoured: ["name replicas minAvailable maxRetry policies:Policy template:Template dependsOn:DependsOn"]
  harmless: [topologyPolicy partitionPolicy]
DependsOn: {honoured: [name iteration]}
Policy:
  honoured: [action event events exitCode]
  refused: ["timeout | remove it, and the action comes at once"]
Events:
  honoured: ["PodEvicted PodFailed TaskCompleted TaskFailed [*]"]
  harmless: [JobUpdated PodPending | Volcano never raises it without a timeout, Unknown | gangs stay whole here]
  refused: [OutOfSync CommandIssued PodRunning | Volcano keeps it for its own use; remove it]
Actions:
  honoured: [RestartJob RestartTask RestartPod AbortJob TerminateJob CompleteJob]
  refused:
    - RestartPartition ResumeJob | use RestartTask or RestartJob
    - SyncJob EnqueueJob SyncQueue OpenQueue CloseQueue | Volcano keeps it for its own use; remove it
Plugins:
  honoured: [env svc pytorch tensorflow]
  harmless: [ssh]
  refused: ["mpi ray hcclrank | use `svc` and `env`, and read /etc/volcano/TASK.host"]
PluginOptions:
  honoured: [svc.inject-hosts-env pytorch.master pytorch.worker pytorch.port tensorflow.ps
    tensorflow.worker tensorflow.chief tensorflow.evaluator tensorflow.port]
  harmless: [pytorch.wait-master-* | PyTorch's workers wait for the master by themselves, "*"]

Deployment: {like: Object, honoured: ["spec:DeploymentSpec"]}
DeploymentSpec:
  honoured: ["replicas selector:Selector template:Template"]
  harmless: [strategy paused minReadySeconds progressDeadlineSeconds revisionHistoryLimit | there are no rollouts here]
Selector: {honoured: [matchLabels], harmless: [matchExpressions]}

Pod: {like: Object, honoured: ["metadata:PodMetadata spec:PodSpec"]}
PodMetadata: {like: Metadata, honoured: ["annotations:PodMarks"]}
Template: {honoured: ["metadata:Metadata spec:PodSpec"]}
PodSpec:
  honoured:
    - containers:Container initContainers:Container restartPolicy terminationGracePeriodSeconds
      activeDeadlineSeconds resourceClaims:PodClaim schedulerName priorityClassName preemptionPolicy
  harmless:
    - volumes nodeSelector nodeName tolerations affinity topologySpreadConstraints runtimeClassName
      imagePullSecrets serviceAccountName serviceAccount automountServiceAccountToken hostNetwork
      hostIPC hostPID hostUsers hostname hostnameOverride subdomain setHostnameAsFQDN hostAliases
      dnsPolicy dnsConfig securityContext enableServiceLinks shareProcessNamespace os overhead
      readinessGates evictionResponders
    - priority | priorityClassName sets the priority
  refused:
    - resources | write the requests and limits in the containers
    - ephemeralContainers | use `hamipy exec`
    - schedulingGates | remove it, and apply the pod when it may start
    - schedulingGroup workloadRef | write the gang as the tasks of one Job
PodClaim: {honoured: [name resourceClaimName resourceClaimTemplateName]}
Container:
  honoured: ["name command args env:Variable workingDir resources:Requirements restartPolicy"]
  harmless:
    - image imagePullPolicy ports volumeMounts volumeDevices securityContext stdin stdinOnce tty
      terminationMessagePath terminationMessagePolicy resizePolicy
    - livenessProbe readinessProbe startupProbe | a container that runs counts as ready here
  refused:
    - envFrom | list the variables under `env`, or export them before `hamipy apply`
    - lifecycle | put those steps in the command, which is sent SIGTERM to stop
    - restartPolicyRules | give the task a policy with an `exitCode`
Variable: {honoured: ["name value valueFrom:Source"]}
Source:
  honoured: ["fieldRef:FieldRef resourceFieldRef:ResourceRef"]
  refused: [secretKeyRef configMapKeyRef fileKeyRef | export the variable before `hamipy apply`; workers inherit it]
FieldRef: {honoured: [apiVersion fieldPath]}
ResourceRef: {honoured: [containerName resource divisor]}
Variables:
  harmless:
    - CUDA_DEVICE_MEMORY_* CUDA_DEVICE_SM_* CUDA_VISIBLE_DEVICES CUDA_DISABLE_CONTROL CUDA_OVERSUBSCRIBE
      HAMIPY_DEPTH HAMIPY_DEVICES HAMIPY_OUTER* HAMIPY_JOB_UID VOLCANO_GPU_*
      | the container's `resources` set its cards and limits
  honoured: ["*"]
Requirements: {honoured: ["limits:Resources requests:Resources claims:ContainerClaim"]}
ContainerClaim: {honoured: [name request]}
Resources:
  honoured:
    - cpu memory volcano.sh/vgpu-number volcano.sh/vgpu-memory volcano.sh/vgpu-memory-percentage
      volcano.sh/vgpu-cores volcano.sh/gpu-number volcano.sh/gpu-memory nvidia.com/gpu nvidia.com/gpumem
      nvidia.com/gpumem-percentage nvidia.com/gpucores nvidia.com/priority
  harmless: [ephemeral-storage pods hugepages-* rdma/* | it is not counted here]
  refused:
    - volcano.sh/* nvidia.com/gpu*
    - nvidia.com/mig-* | ask for that much of a card with nvidia.com/gpumem and nvidia.com/gpucores
    - kubernetes.io/batch-cpu kubernetes.io/batch-memory | ask for `cpu` and `memory`
    - "*/* | only NVIDIA's cards are handed out here; ask for nvidia.com/gpu, or remove it"

# Labels and annotations. One that is honoured only on other objects gets a notice.
Marks:
  harmless:
    - volcano.sh/hierarchy volcano.sh/hierarchy-weights | a queue's share is its `deserved`
    - kai.scheduler/queue runai/queue volcano.sh/queue-name | name the queue in a Job's spec.queue, or in
      the annotation scheduling.volcano.sh/queue-name
    - kai.scheduler/preemptibility kai.scheduler/preemption-delay volcano.sh/jdb-min-available
      volcano.sh/jdb-max-unavailable volcano.sh/revocable-zone | volcano.sh/preemptable and
      volcano.sh/cooldown-time say what may be evicted
    - scheduling.k8s.io/group-name scheduling.volcano.sh/group-name scheduling.volcano.sh/group-min-resources
      pod-group-name kai.scheduler/batch-min-member | a gang is the tasks of one Job
    - volcano.sh/task-priority kai.scheduler/task-priority | the template's priorityClassName sets it
    - volcano.sh/sla-waiting-time sla-waiting-time | room is kept for a job that ten others have overtaken
    - volcano.sh/task-topology* volcano.sh/network-* volcano.sh/numa-topology-policy volcano.sh/qos-level
      volcano.sh/nodegroup-* volcano.sh/resource-* volcano.sh/job-type volcano.sh/*quota-burst*
      scheduling.volcano.sh/queue-allocation-gate hami.io/node-scheduler-policy hami.io/webhook
      hami.io/device-scoring-weights nvidia.com/numa-bind nvidia.com/vgpu-mode mps
      kai-resource-isolator.io/inject kai.scheduler/*topology* kai.scheduler/node-pool
    - "*volcano.sh/* *hami.io/* nvidia.com/* kai.scheduler/* run.ai/* runai/* | hamipy does not act on it"
  honoured:
    - volcano.sh/preemptable volcano.sh/cooldown-time volcano.sh/vgpu-mode
      scheduling.volcano.sh/queue-name scheduling.volcano.sh/group-min-member hami.io/gpu-scheduler-policy
      volcano.sh/vgpu-podgroup-policy volcano.sh/vgpu-use-gpuuuid volcano.sh/vgpu-nouse-gpuuuid
      nvidia.com/use-gputype nvidia.com/nouse-gputype nvidia.com/use-gpuuuid nvidia.com/nouse-gpuuuid
      gpu-fraction gpu-memory gpu-fraction-num-devices gpu-fraction-container-name *
PodMarks:
  like: Marks
  refused: [scheduling.k8s.io/group-name scheduling.volcano.sh/group-name | write the gang as the tasks of one Job]

Queue: {like: Object, honoured: ["spec:QueueSpec status:QueueStatus"]}
QueueSpec:
  honoured: ["capability:Caps deserved:Caps guarantee:Guarantee reclaimable priority parent state"]
  harmless: [weight | a queue's share is its `deserved`, affinity extendClusters type dequeueStrategy]
QueueStatus: {honoured: [state], harmless: [allocated completed inqueue pending reservation running unknown]}
Guarantee: {like: Caps, honoured: ["resource:Caps"]}
Caps:
  like: Resources
  honoured: [deviceclass/* cores.deviceclass/* memory.deviceclass/*]
  refused: [volcano.sh/* nvidia.com/gpu*]
  harmless: ["nvidia.com/priority kubernetes.io/batch-cpu kubernetes.io/batch-memory */* | no pod takes it here"]
PriorityClass: {like: Object, honoured: [value description globalDefault preemptionPolicy]}

ResourceClaim: {like: Object, honoured: ["spec:ClaimSpec"]}
ResourceClaimTemplate: {like: Object, honoured: ["spec:ClaimTemplate"]}
ClaimTemplate: {honoured: ["spec:ClaimSpec"], harmless: [metadata]}
ClaimSpec: {honoured: ["devices:Devices"], harmless: [shareable]}
Devices: {honoured: ["requests:Request"], harmless: [config constraints]}
Request:
  honoured: ["name exactly:Request deviceClassName allocationMode count capacity:Capacity"]
  harmless: [tolerations adminAccess derivedAttributes]
  refused:
    - firstAvailable | ask for one class with `exactly`
    - selectors | choose cards with the pod annotation nvidia.com/use-gputype
Capacity: {honoured: ["requests:Dimensions"]}
Dimensions: {honoured: [cores memory]}
