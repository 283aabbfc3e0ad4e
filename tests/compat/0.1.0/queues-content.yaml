logs:
  aborted: [gave up, '']
  aborting: ['[aborting-w-0] pod 0 is up', '[aborting-w-1] pod 1 is up', '']
  bound: ['']
  claimant: [started, '']
  completed: ['[completed-w-0] one', '[completed-w-0] twö', '[completed-w-0] no newline', '[completed-w-1] one', '[completed-w-1] twö', '[completed-w-1] no newline', '']
  completing: ['[completing-w-0] pod 0 is up', '[completing-w-1] pod 1 is up', '']
  failed: [gave up, gave up, gave up, gave up, '']
  restarting: ['[restarting-w-0] pod 0 is up', '[restarting-w-1] pod 1 is up', '']
  retried: [gave up, gave up, gave up, '']
  running: [started, '']
  terminated: ['[terminated-w-0] pod 0 is up', '[terminated-w-1] pod 1 is up', '']
  terminating: ['[terminating-w-0] pod 0 is up', '[terminating-w-1] pod 1 is up', '']
  unplaced: ['']
  waiting: ['']
objects:
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: Queue
  metadata: {creationTimestamp: '2026-12-27T06:33:16Z', name: default}
  spec: {reclaimable: true}
  status:
    allocated: {cores.deviceclass/hami-core-gpu.project-hami.io: '10', cpu: '0', deviceclass/hami-core-gpu.project-hami.io: '1', memory: '0', memory.deviceclass/hami-core-gpu.project-hami.io: 1Gi, volcano.sh/vgpu-cores: '0', volcano.sh/vgpu-memory: '400', volcano.sh/vgpu-number: '4'}
    completed: 6
    inqueue: 1
    running: 5
    state: Open
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: Queue
  metadata: {creationTimestamp: '2026-12-27T06:33:16Z', name: team}
  spec:
    capability: {volcano.sh/vgpu-memory: 2000}
    deserved: {volcano.sh/vgpu-memory: 1000}
    priority: 2
  status:
    allocated: {cpu: '0', memory: '0', volcano.sh/vgpu-cores: '20', volcano.sh/vgpu-memory: '1000', volcano.sh/vgpu-number: '1'}
    inqueue: 1
    running: 1
    state: Open
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: Queue
  metadata: {creationTimestamp: '2026-12-27T06:33:16Z', name: gate}
  spec: {}
  status:
    allocated: {cpu: '0', memory: '0', volcano.sh/vgpu-cores: '0', volcano.sh/vgpu-memory: '100', volcano.sh/vgpu-number: '1'}
    running: 1
    state: Open
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: Queue
  metadata: {creationTimestamp: '2026-12-27T06:33:16Z', name: closed}
  spec: {}
  status:
    allocated: {cpu: '0', memory: '0'}
    state: Closed
- apiVersion: scheduling.k8s.io/v1
  kind: PriorityClass
  metadata: {creationTimestamp: '2026-12-27T06:33:16Z', name: high}
  value: 100
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {creationTimestamp: '2026-12-27T06:33:16Z', name: shared, namespace: default}
  spec:
    devices:
      requests:
      - exactly:
          capacity:
            requests: {cores: 10, memory: 1Gi}
          count: 1
          deviceClassName: hami-core-gpu.project-hami.io
        name: gpu
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaimTemplate
  metadata: {creationTimestamp: '2026-12-27T06:33:16Z', name: template, namespace: default}
  spec:
    spec:
      devices:
        requests:
        - exactly:
            capacity:
              requests: {memory: 1Gi}
            count: 1
            deviceClassName: hami-core-gpu.project-hami.io
          name: gpu
- apiVersion: batch.volcano.sh/v1alpha1
  kind: Job
  metadata: {creationTimestamp: '2026-12-27T06:33:16Z', name: bound, namespace: default, uid: afb5d549-4bb5-4ac6-b902-0199accdfb2a}
  spec:
    maxRetry: 3
    minAvailable: 1
    queue: gate
    tasks:
    - name: w
      replicas: 1
      template:
        metadata:
          annotations: {}
        spec:
          containers:
          - command: [sh, -c, exec sleep 600]
            name: main
            resources:
              limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
              requests: {}
  status:
    minAvailable: 1
    pending: 1
    retryCount: 0
    state: {lastTransitionTime: '2026-12-27T06:33:16Z', phase: Pending}
- apiVersion: batch.volcano.sh/v1alpha1
  kind: Job
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: aborted, namespace: default, uid: 4ad73e90-4a4c-4a15-90f5-71be82db6817}
  spec:
    maxRetry: 3
    minAvailable: 1
    policies:
    - {action: AbortJob, event: PodFailed}
    queue: default
    tasks:
    - name: w
      replicas: 1
      template:
        metadata:
          annotations: {}
        spec:
          containers:
          - command: [sh, -c, echo gave up >&2; exit 3]
            name: main
            resources:
              limits: {}
              requests: {}
  status:
    failed: 1
    minAvailable: 1
    retryCount: 0
    state: {lastTransitionTime: '2026-12-27T06:33:17Z', message: 'PodFailed of aborted-w-0, exit code 3', phase: Aborted, reason: PodFailed}
- apiVersion: batch.volcano.sh/v1alpha1
  kind: Job
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: terminated, namespace: default, uid: 59e181bd-1ce2-4546-9bc6-9d64a65bd4ac}
  spec:
    maxRetry: 3
    minAvailable: 2
    plugins:
      env: []
    policies:
    - {action: TerminateJob, exitCode: 3}
    queue: default
    tasks:
    - name: w
      replicas: 2
      template:
        metadata:
          annotations: {}
        spec:
          containers:
          - command: [sh, -c, 'echo "pod $VC_TASK_INDEX is up"; if [ $VC_TASK_INDEX = 1 ]; then trap "" TERM; >terminated; exec sleep 600; fi; until [ -e terminated ]; do sleep 0.05; done; exit 3']
            name: main
            resources:
              limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
              requests: {}
          terminationGracePeriodSeconds: 0
  status:
    failed: 1
    minAvailable: 2
    retryCount: 0
    state: {lastTransitionTime: '2026-12-27T06:33:18Z', message: 'PodFailed of terminated-w-0, exit code 3', phase: Terminated, reason: PodFailed}
- apiVersion: batch.volcano.sh/v1alpha1
  kind: Job
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: retried, namespace: default, uid: ee7d1d7b-1337-43a2-9a5d-d07e2e2d9fa7}
  spec:
    maxRetry: 3
    minAvailable: 1
    policies:
    - {action: RestartJob, event: PodFailed}
    queue: default
    tasks:
    - name: w
      replicas: 1
      template:
        metadata:
          annotations: {}
        spec:
          containers:
          - command: [sh, -c, echo gave up >&2; exit 3]
            name: main
            resources:
              limits: {}
              requests: {}
  status:
    failed: 1
    minAvailable: 1
    retryCount: 3
    state: {lastTransitionTime: '2026-12-27T06:33:18Z', message: 'PodFailed of retried-w-0, exit code 3, with no retry left', phase: Failed, reason: MaxRetry}
- apiVersion: batch.volcano.sh/v1alpha1
  kind: Job
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: failed, namespace: default, uid: 74445cc8-2c1d-4d38-96af-3a4ec581bf26}
  spec:
    maxRetry: 3
    minAvailable: 1
    queue: default
    tasks:
    - name: w
      replicas: 1
      template:
        metadata:
          annotations: {}
        spec:
          containers:
          - command: [sh, -c, echo gave up >&2; exit 3]
            name: main
            resources:
              limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
              requests: {}
          restartPolicy: OnFailure
  status:
    failed: 1
    minAvailable: 1
    retryCount: 0
    state: {lastTransitionTime: '2026-12-27T06:33:18Z', message: 0 of 1 pods succeeded, phase: Failed}
- apiVersion: batch.volcano.sh/v1alpha1
  kind: Job
  metadata:
    creationTimestamp: '2026-12-27T06:33:17Z'
    labels: {a: b}
    name: completed
    namespace: lab
    uid: 260df77f-5201-40d3-bc41-ba8054ab0f68
  spec:
    maxRetry: 3
    minAvailable: 2
    queue: default
    tasks:
    - name: w
      replicas: 2
      template:
        metadata:
          annotations: {}
        spec:
          containers:
          - command: [sh, -c, printf 'one\ntw\303\266\nno newline']
            name: main
            resources:
              limits: {volcano.sh/vgpu-cores: 10, volcano.sh/vgpu-memory: 500, volcano.sh/vgpu-number: 1}
              requests: {}
  status:
    minAvailable: 2
    retryCount: 0
    state: {lastTransitionTime: '2026-12-27T06:33:18Z', message: 2 of 2 pods succeeded, phase: Completed}
    succeeded: 2
- apiVersion: batch.volcano.sh/v1alpha1
  kind: Job
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: running, namespace: default, uid: b1951882-2561-40e5-a1db-da9a70c5c215}
  spec:
    maxRetry: 3
    minAvailable: 1
    priorityClassName: high
    queue: team
    tasks:
    - name: w
      replicas: 1
      template:
        metadata:
          annotations: {}
        spec:
          containers:
          - command: [sh, -c, echo started; exec sleep 600]
            name: main
            resources:
              limits: {volcano.sh/vgpu-cores: 20, volcano.sh/vgpu-memory: 1000, volcano.sh/vgpu-number: 1}
              requests: {}
  status:
    minAvailable: 1
    retryCount: 0
    running: 1
    state: {lastTransitionTime: '2026-12-27T06:33:17Z', phase: Running}
- apiVersion: batch.volcano.sh/v1alpha1
  kind: Job
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: waiting, namespace: default, uid: 92df6564-74e7-4c6b-8010-ef3a2f926a45}
  spec:
    maxRetry: 3
    minAvailable: 1
    queue: team
    tasks:
    - name: w
      replicas: 1
      template:
        metadata:
          annotations: {}
        spec:
          containers:
          - command: [sh, -c, exec sleep 600]
            name: main
            resources:
              limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 1500, volcano.sh/vgpu-number: 1}
              requests: {}
  status:
    minAvailable: 1
    pending: 1
    retryCount: 0
    state: {lastTransitionTime: '2026-12-27T06:33:17Z', phase: Pending}
- apiVersion: batch.volcano.sh/v1alpha1
  kind: Job
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: unplaced, namespace: default, uid: 202eaa9d-6b23-44ff-bd79-b6a4cfb9e1fe}
  spec:
    maxRetry: 3
    minAvailable: 1
    queue: default
    tasks:
    - name: w
      replicas: 1
      template:
        metadata:
          annotations: {nvidia.com/use-gputype: none such}
        spec:
          containers:
          - command: [sh, -c, exec sleep 600]
            name: main
            resources:
              limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
              requests: {}
  status:
    minAvailable: 1
    pending: 1
    retryCount: 0
    state: {lastTransitionTime: '2026-12-27T06:33:17Z', phase: Pending}
- apiVersion: batch.volcano.sh/v1alpha1
  kind: Job
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: aborting, namespace: default, uid: 86a59fd0-46e9-4aa4-bc56-9c25a9415d76}
  spec:
    maxRetry: 3
    minAvailable: 2
    plugins:
      env: []
    policies:
    - {action: AbortJob, exitCode: 3}
    queue: default
    tasks:
    - name: w
      replicas: 2
      template:
        metadata:
          annotations: {}
        spec:
          containers:
          - command: [sh, -c, 'echo "pod $VC_TASK_INDEX is up"; if [ $VC_TASK_INDEX = 1 ]; then trap "" TERM; >aborting; exec sleep 600; fi; until [ -e aborting ]; do sleep 0.05; done; exit 3']
            name: main
            resources:
              limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
              requests: {}
          terminationGracePeriodSeconds: 600
  status:
    failed: 1
    minAvailable: 2
    retryCount: 0
    state: {lastTransitionTime: '2026-12-27T06:33:18Z', message: 'PodFailed of aborting-w-0, exit code 3', phase: Aborting, reason: PodFailed}
    terminating: 1
- apiVersion: batch.volcano.sh/v1alpha1
  kind: Job
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: completing, namespace: default, uid: 37e5a05c-577d-4bd5-89e1-cba141d2f2be}
  spec:
    maxRetry: 3
    minAvailable: 2
    plugins:
      env: []
    policies:
    - {action: CompleteJob, exitCode: 3}
    queue: default
    tasks:
    - name: w
      replicas: 2
      template:
        metadata:
          annotations: {}
        spec:
          containers:
          - command: [sh, -c, 'echo "pod $VC_TASK_INDEX is up"; if [ $VC_TASK_INDEX = 1 ]; then trap "" TERM; >completing; exec sleep 600; fi; until [ -e completing ]; do sleep 0.05; done; exit 3']
            name: main
            resources:
              limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
              requests: {}
          terminationGracePeriodSeconds: 600
  status:
    failed: 1
    minAvailable: 2
    retryCount: 0
    state: {lastTransitionTime: '2026-12-27T06:33:18Z', message: 'PodFailed of completing-w-0, exit code 3', phase: Completing, reason: PodFailed}
    terminating: 1
- apiVersion: batch.volcano.sh/v1alpha1
  kind: Job
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: restarting, namespace: default, uid: c4981914-2e6b-4a02-b45e-b211cd49234b}
  spec:
    maxRetry: 3
    minAvailable: 2
    plugins:
      env: []
    policies:
    - {action: RestartJob, exitCode: 3}
    queue: default
    tasks:
    - name: w
      replicas: 2
      template:
        metadata:
          annotations: {}
        spec:
          containers:
          - command: [sh, -c, 'echo "pod $VC_TASK_INDEX is up"; if [ $VC_TASK_INDEX = 1 ]; then trap "" TERM; >restarting; exec sleep 600; fi; until [ -e restarting ]; do sleep 0.05; done; exit 3']
            name: main
            resources:
              limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
              requests: {}
          terminationGracePeriodSeconds: 600
  status:
    failed: 1
    minAvailable: 2
    retryCount: 1
    state: {lastTransitionTime: '2026-12-27T06:33:18Z', message: 'PodFailed of restarting-w-0, exit code 3', phase: Restarting}
    terminating: 1
- apiVersion: batch.volcano.sh/v1alpha1
  kind: Job
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: terminating, namespace: default, uid: 2184c367-f592-4a15-a80d-7820392d02c5}
  spec:
    maxRetry: 3
    minAvailable: 2
    plugins:
      env: []
    policies:
    - {action: TerminateJob, exitCode: 3}
    queue: default
    tasks:
    - name: w
      replicas: 2
      template:
        metadata:
          annotations: {}
        spec:
          containers:
          - command: [sh, -c, 'echo "pod $VC_TASK_INDEX is up"; if [ $VC_TASK_INDEX = 1 ]; then trap "" TERM; >terminating; exec sleep 600; fi; until [ -e terminating ]; do sleep 0.05; done; exit 3']
            name: main
            resources:
              limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
              requests: {}
          terminationGracePeriodSeconds: 600
  status:
    failed: 1
    minAvailable: 2
    retryCount: 0
    state: {lastTransitionTime: '2026-12-27T06:33:18Z', message: 'PodFailed of terminating-w-0, exit code 3', phase: Terminating, reason: PodFailed}
    terminating: 1
- apiVersion: batch.volcano.sh/v1alpha1
  kind: Job
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: true-1903854f, namespace: default, uid: 681b466e-de11-40ad-a253-fd2919a8c3f6}
  spec:
    maxRetry: 1
    minAvailable: 1
    plugins:
      env: []
      svc: []
    policies:
    - {action: RestartJob, event: PodFailed}
    queue: default
    tasks:
    - name: worker
      replicas: 1
      template:
        spec:
          containers:
          - command: ['true']
            name: main
            resources:
              limits: {volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
          terminationGracePeriodSeconds: 10
  status:
    minAvailable: 1
    retryCount: 0
    state: {lastTransitionTime: '2026-12-27T06:33:19Z', message: 1 of 1 pods succeeded, phase: Completed}
    succeeded: 1
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: PodGroup
  metadata:
    creationTimestamp: '2026-12-27T06:33:16Z'
    name: bound-afb5d549-4bb5-4ac6-b902-0199accdfb2a
    namespace: default
    ownerReferences:
    - {kind: Job, name: bound, uid: afb5d549-4bb5-4ac6-b902-0199accdfb2a}
  spec:
    minMember: 1
    minResources: {}
    minTaskMember: {w: 1}
    queue: gate
  status:
    conditions:
    - {message: '', reason: tasks in gang are ready to be scheduled, status: 'True', type: Scheduled}
    phase: Running
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: PodGroup
  metadata:
    creationTimestamp: '2026-12-27T06:33:17Z'
    name: aborted-4ad73e90-4a4c-4a15-90f5-71be82db6817
    namespace: default
    ownerReferences:
    - {kind: Job, name: aborted, uid: 4ad73e90-4a4c-4a15-90f5-71be82db6817}
  spec:
    minMember: 1
    minResources: {}
    minTaskMember: {w: 1}
    queue: default
  status:
    conditions:
    - {message: '', reason: tasks in gang are ready to be scheduled, status: 'True', type: Scheduled}
    failed: 1
    phase: Completed
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: PodGroup
  metadata:
    creationTimestamp: '2026-12-27T06:33:17Z'
    name: terminated-59e181bd-1ce2-4546-9bc6-9d64a65bd4ac
    namespace: default
    ownerReferences:
    - {kind: Job, name: terminated, uid: 59e181bd-1ce2-4546-9bc6-9d64a65bd4ac}
  spec:
    minMember: 2
    minResources: {}
    minTaskMember: {w: 2}
    queue: default
  status:
    conditions:
    - {message: '', reason: tasks in gang are ready to be scheduled, status: 'True', type: Scheduled}
    failed: 1
    phase: Completed
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: PodGroup
  metadata:
    creationTimestamp: '2026-12-27T06:33:17Z'
    name: retried-ee7d1d7b-1337-43a2-9a5d-d07e2e2d9fa7
    namespace: default
    ownerReferences:
    - {kind: Job, name: retried, uid: ee7d1d7b-1337-43a2-9a5d-d07e2e2d9fa7}
  spec:
    minMember: 1
    minResources: {}
    minTaskMember: {w: 1}
    queue: default
  status:
    conditions:
    - {message: '', reason: tasks in gang are ready to be scheduled, status: 'True', type: Scheduled}
    failed: 1
    phase: Completed
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: PodGroup
  metadata:
    creationTimestamp: '2026-12-27T06:33:17Z'
    name: failed-74445cc8-2c1d-4d38-96af-3a4ec581bf26
    namespace: default
    ownerReferences:
    - {kind: Job, name: failed, uid: 74445cc8-2c1d-4d38-96af-3a4ec581bf26}
  spec:
    minMember: 1
    minResources: {}
    minTaskMember: {w: 1}
    queue: default
  status:
    conditions:
    - {message: '', reason: tasks in gang are ready to be scheduled, status: 'True', type: Scheduled}
    failed: 1
    phase: Completed
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: PodGroup
  metadata:
    creationTimestamp: '2026-12-27T06:33:17Z'
    labels: {a: b}
    name: completed-260df77f-5201-40d3-bc41-ba8054ab0f68
    namespace: lab
    ownerReferences:
    - {kind: Job, name: completed, uid: 260df77f-5201-40d3-bc41-ba8054ab0f68}
  spec:
    minMember: 2
    minResources: {}
    minTaskMember: {w: 2}
    queue: default
  status:
    conditions:
    - {message: '', reason: tasks in gang are ready to be scheduled, status: 'True', type: Scheduled}
    phase: Completed
    succeeded: 2
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: PodGroup
  metadata:
    creationTimestamp: '2026-12-27T06:33:17Z'
    name: running-b1951882-2561-40e5-a1db-da9a70c5c215
    namespace: default
    ownerReferences:
    - {kind: Job, name: running, uid: b1951882-2561-40e5-a1db-da9a70c5c215}
  spec:
    minMember: 1
    minResources: {}
    minTaskMember: {w: 1}
    queue: team
  status:
    conditions:
    - {message: '', reason: tasks in gang are ready to be scheduled, status: 'True', type: Scheduled}
    phase: Running
    running: 1
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: PodGroup
  metadata:
    creationTimestamp: '2026-12-27T06:33:17Z'
    name: waiting-92df6564-74e7-4c6b-8010-ef3a2f926a45
    namespace: default
    ownerReferences:
    - {kind: Job, name: waiting, uid: 92df6564-74e7-4c6b-8010-ef3a2f926a45}
  spec:
    minMember: 1
    minResources: {}
    minTaskMember: {w: 1}
    queue: team
  status:
    conditions:
    - {message: '1/1 tasks in gang unschedulable: pod group is not ready, 1 Pending, 1 minAvailable; Pending: 1 Unschedulable', reason: NotEnoughResources, status: 'True', type: Unschedulable}
    phase: Inqueue
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: PodGroup
  metadata:
    creationTimestamp: '2026-12-27T06:33:17Z'
    name: unplaced-202eaa9d-6b23-44ff-bd79-b6a4cfb9e1fe
    namespace: default
    ownerReferences:
    - {kind: Job, name: unplaced, uid: 202eaa9d-6b23-44ff-bd79-b6a4cfb9e1fe}
  spec:
    minMember: 1
    minResources: {}
    minTaskMember: {w: 1}
    queue: default
  status:
    conditions:
    - {message: '1/1 tasks in gang unschedulable: pod group is not ready, 1 Pending, 1 minAvailable; Pending: 1 Unschedulable. Origin reason is unplaced-w-0: 0/1 nodes are unavailable: 1 Insufficient volcano.sh/vgpu-number.', reason: NotEnoughResources, status: 'True', type: Unschedulable}
    phase: Inqueue
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: PodGroup
  metadata:
    creationTimestamp: '2026-12-27T06:33:17Z'
    name: podgroup-3f716086-44d2-4b3e-b0b3-85fdede50fd5
    namespace: default
    ownerReferences:
    - {kind: Pod, name: claimant, uid: 3f716086-44d2-4b3e-b0b3-85fdede50fd5}
  spec:
    minMember: 1
    minResources: {}
    minTaskMember: {pod: 1}
    queue: default
  status:
    conditions:
    - {message: '', reason: tasks in gang are ready to be scheduled, status: 'True', type: Scheduled}
    phase: Running
    running: 1
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: PodGroup
  metadata:
    creationTimestamp: '2026-12-27T06:33:17Z'
    name: aborting-86a59fd0-46e9-4aa4-bc56-9c25a9415d76
    namespace: default
    ownerReferences:
    - {kind: Job, name: aborting, uid: 86a59fd0-46e9-4aa4-bc56-9c25a9415d76}
  spec:
    minMember: 2
    minResources: {}
    minTaskMember: {w: 2}
    queue: default
  status:
    conditions:
    - {message: '', reason: tasks in gang are ready to be scheduled, status: 'True', type: Scheduled}
    failed: 1
    phase: Running
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: PodGroup
  metadata:
    creationTimestamp: '2026-12-27T06:33:17Z'
    name: completing-37e5a05c-577d-4bd5-89e1-cba141d2f2be
    namespace: default
    ownerReferences:
    - {kind: Job, name: completing, uid: 37e5a05c-577d-4bd5-89e1-cba141d2f2be}
  spec:
    minMember: 2
    minResources: {}
    minTaskMember: {w: 2}
    queue: default
  status:
    conditions:
    - {message: '', reason: tasks in gang are ready to be scheduled, status: 'True', type: Scheduled}
    failed: 1
    phase: Running
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: PodGroup
  metadata:
    creationTimestamp: '2026-12-27T06:33:17Z'
    name: restarting-c4981914-2e6b-4a02-b45e-b211cd49234b
    namespace: default
    ownerReferences:
    - {kind: Job, name: restarting, uid: c4981914-2e6b-4a02-b45e-b211cd49234b}
  spec:
    minMember: 2
    minResources: {}
    minTaskMember: {w: 2}
    queue: default
  status:
    conditions:
    - {message: '', reason: tasks in gang are ready to be scheduled, status: 'True', type: Scheduled}
    failed: 1
    phase: Running
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: PodGroup
  metadata:
    creationTimestamp: '2026-12-27T06:33:17Z'
    name: terminating-2184c367-f592-4a15-a80d-7820392d02c5
    namespace: default
    ownerReferences:
    - {kind: Job, name: terminating, uid: 2184c367-f592-4a15-a80d-7820392d02c5}
  spec:
    minMember: 2
    minResources: {}
    minTaskMember: {w: 2}
    queue: default
  status:
    conditions:
    - {message: '', reason: tasks in gang are ready to be scheduled, status: 'True', type: Scheduled}
    failed: 1
    phase: Running
- apiVersion: scheduling.volcano.sh/v1beta1
  kind: PodGroup
  metadata:
    creationTimestamp: '2026-12-27T06:33:18Z'
    name: true-1903854f-681b466e-de11-40ad-a253-fd2919a8c3f6
    namespace: default
    ownerReferences:
    - {kind: Job, name: true-1903854f, uid: 681b466e-de11-40ad-a253-fd2919a8c3f6}
  spec:
    minMember: 1
    minResources: {}
    minTaskMember: {worker: 1}
    queue: default
  status:
    conditions:
    - {message: '', reason: tasks in gang are ready to be scheduled, status: 'True', type: Scheduled}
    phase: Completed
    succeeded: 1
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {scheduling.k8s.io/group-name: bound-afb5d549-4bb5-4ac6-b902-0199accdfb2a}
    creationTimestamp: '2026-12-27T06:33:16Z'
    labels: {volcano.sh/job-name: bound, volcano.sh/job-namespace: default, volcano.sh/queue-name: gate, volcano.sh/task-index: '0', volcano.sh/task-spec: w}
    name: bound-w-0
    namespace: default
  spec:
    containers:
    - command: [sh, -c, exec sleep 600]
      name: main
      resources:
        limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
        requests: {}
  status:
    cards:
    - {cores: 0, memory: 100, uuid: GPU-51c2fe66-137c-b71f-e850-8bf3a10944ac}
    conditions:
    - {status: 'True', type: PodScheduled}
    - {status: 'False', type: Ready}
    containerStatuses:
    - restartCount: 0
      state:
        waiting: {}
    phase: Pending
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {scheduling.k8s.io/group-name: aborted-4ad73e90-4a4c-4a15-90f5-71be82db6817}
    creationTimestamp: '2026-12-27T06:33:17Z'
    labels: {volcano.sh/job-name: aborted, volcano.sh/job-namespace: default, volcano.sh/queue-name: default, volcano.sh/task-index: '0', volcano.sh/task-spec: w}
    name: aborted-w-0
    namespace: default
  spec:
    containers:
    - command: [sh, -c, echo gave up >&2; exit 3]
      name: main
      resources:
        limits: {}
        requests: {}
  status:
    cards: []
    conditions:
    - {status: 'True', type: PodScheduled}
    - {status: 'False', type: Ready}
    containerStatuses:
    - restartCount: 0
      state:
        terminated: {exitCode: 3, finishedAt: '2026-12-27T06:33:17Z'}
    phase: Failed
    startTime: '2026-12-27T06:33:17Z'
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {scheduling.k8s.io/group-name: terminated-59e181bd-1ce2-4546-9bc6-9d64a65bd4ac}
    creationTimestamp: '2026-12-27T06:33:17Z'
    labels: {volcano.sh/job-name: terminated, volcano.sh/job-namespace: default, volcano.sh/queue-name: default, volcano.sh/task-index: '0', volcano.sh/task-spec: w}
    name: terminated-w-0
    namespace: default
  spec:
    containers:
    - command: [sh, -c, 'echo "pod $VC_TASK_INDEX is up"; if [ $VC_TASK_INDEX = 1 ]; then trap "" TERM; >terminated; exec sleep 600; fi; until [ -e terminated ]; do sleep 0.05; done; exit 3']
      name: main
      resources:
        limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
        requests: {}
    terminationGracePeriodSeconds: 0
  status:
    cards:
    - {cores: 0, memory: 100, uuid: GPU-50259ac9-b0df-5482-85b3-28563e6ce110}
    conditions:
    - {status: 'True', type: PodScheduled}
    - {status: 'False', type: Ready}
    containerStatuses:
    - restartCount: 0
      state:
        terminated: {exitCode: 3, finishedAt: '2026-12-27T06:33:17Z'}
    phase: Failed
    startTime: '2026-12-27T06:33:17Z'
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {scheduling.k8s.io/group-name: retried-ee7d1d7b-1337-43a2-9a5d-d07e2e2d9fa7}
    creationTimestamp: '2026-12-27T06:33:17Z'
    labels: {volcano.sh/job-name: retried, volcano.sh/job-namespace: default, volcano.sh/queue-name: default, volcano.sh/task-index: '0', volcano.sh/task-spec: w}
    name: retried-w-0
    namespace: default
  spec:
    containers:
    - command: [sh, -c, echo gave up >&2; exit 3]
      name: main
      resources:
        limits: {}
        requests: {}
  status:
    cards: []
    conditions:
    - {status: 'True', type: PodScheduled}
    - {status: 'False', type: Ready}
    containerStatuses:
    - restartCount: 0
      state:
        terminated: {exitCode: 3, finishedAt: '2026-12-27T06:33:18Z'}
    phase: Failed
    startTime: '2026-12-27T06:33:18Z'
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {scheduling.k8s.io/group-name: failed-74445cc8-2c1d-4d38-96af-3a4ec581bf26}
    creationTimestamp: '2026-12-27T06:33:17Z'
    labels: {volcano.sh/job-name: failed, volcano.sh/job-namespace: default, volcano.sh/queue-name: default, volcano.sh/task-index: '0', volcano.sh/task-spec: w}
    name: failed-w-0
    namespace: default
  spec:
    containers:
    - command: [sh, -c, echo gave up >&2; exit 3]
      name: main
      resources:
        limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
        requests: {}
    restartPolicy: OnFailure
  status:
    cards:
    - {cores: 0, memory: 100, uuid: GPU-50259ac9-b0df-5482-85b3-28563e6ce110}
    conditions:
    - {status: 'True', type: PodScheduled}
    - {status: 'False', type: Ready}
    containerStatuses:
    - restartCount: 3
      state:
        terminated: {exitCode: 3, finishedAt: '2026-12-27T06:33:18Z'}
    phase: Failed
    startTime: '2026-12-27T06:33:18Z'
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {scheduling.k8s.io/group-name: completed-260df77f-5201-40d3-bc41-ba8054ab0f68}
    creationTimestamp: '2026-12-27T06:33:17Z'
    labels: {volcano.sh/job-name: completed, volcano.sh/job-namespace: lab, volcano.sh/queue-name: default, volcano.sh/task-index: '0', volcano.sh/task-spec: w}
    name: completed-w-0
    namespace: lab
  spec:
    containers:
    - command: [sh, -c, printf 'one\ntw\303\266\nno newline']
      name: main
      resources:
        limits: {volcano.sh/vgpu-cores: 10, volcano.sh/vgpu-memory: 500, volcano.sh/vgpu-number: 1}
        requests: {}
  status:
    cards:
    - {cores: 10, memory: 500, uuid: GPU-50259ac9-b0df-5482-85b3-28563e6ce110}
    conditions:
    - {status: 'True', type: PodScheduled}
    - {status: 'False', type: Ready}
    containerStatuses:
    - restartCount: 0
      state:
        terminated: {exitCode: 0, finishedAt: '2026-12-27T06:33:18Z'}
    phase: Succeeded
    startTime: '2026-12-27T06:33:17Z'
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {scheduling.k8s.io/group-name: completed-260df77f-5201-40d3-bc41-ba8054ab0f68}
    creationTimestamp: '2026-12-27T06:33:17Z'
    labels: {volcano.sh/job-name: completed, volcano.sh/job-namespace: lab, volcano.sh/queue-name: default, volcano.sh/task-index: '1', volcano.sh/task-spec: w}
    name: completed-w-1
    namespace: lab
  spec:
    containers:
    - command: [sh, -c, printf 'one\ntw\303\266\nno newline']
      name: main
      resources:
        limits: {volcano.sh/vgpu-cores: 10, volcano.sh/vgpu-memory: 500, volcano.sh/vgpu-number: 1}
        requests: {}
  status:
    cards:
    - {cores: 10, memory: 500, uuid: GPU-50259ac9-b0df-5482-85b3-28563e6ce110}
    conditions:
    - {status: 'True', type: PodScheduled}
    - {status: 'False', type: Ready}
    containerStatuses:
    - restartCount: 0
      state:
        terminated: {exitCode: 0, finishedAt: '2026-12-27T06:33:18Z'}
    phase: Succeeded
    startTime: '2026-12-27T06:33:17Z'
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {scheduling.k8s.io/group-name: running-b1951882-2561-40e5-a1db-da9a70c5c215}
    creationTimestamp: '2026-12-27T06:33:17Z'
    labels: {volcano.sh/job-name: running, volcano.sh/job-namespace: default, volcano.sh/queue-name: team, volcano.sh/task-index: '0', volcano.sh/task-spec: w}
    name: running-w-0
    namespace: default
  spec:
    containers:
    - command: [sh, -c, echo started; exec sleep 600]
      name: main
      resources:
        limits: {volcano.sh/vgpu-cores: 20, volcano.sh/vgpu-memory: 1000, volcano.sh/vgpu-number: 1}
        requests: {}
  status:
    cards:
    - {cores: 20, memory: 1000, uuid: GPU-50259ac9-b0df-5482-85b3-28563e6ce110}
    conditions:
    - {status: 'True', type: PodScheduled}
    - {status: 'True', type: Ready}
    containerStatuses:
    - restartCount: 0
      state:
        running: {}
    phase: Running
    startTime: '2026-12-27T06:33:17Z'
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {scheduling.k8s.io/group-name: waiting-92df6564-74e7-4c6b-8010-ef3a2f926a45}
    creationTimestamp: '2026-12-27T06:33:17Z'
    labels: {volcano.sh/job-name: waiting, volcano.sh/job-namespace: default, volcano.sh/queue-name: team, volcano.sh/task-index: '0', volcano.sh/task-spec: w}
    name: waiting-w-0
    namespace: default
  spec:
    containers:
    - command: [sh, -c, exec sleep 600]
      name: main
      resources:
        limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 1500, volcano.sh/vgpu-number: 1}
        requests: {}
  status:
    cards: []
    conditions:
    - {message: 'queue team has no room: its capability is 2000 of volcano.sh/vgpu-memory', reason: Unschedulable, status: 'False', type: PodScheduled}
    - {status: 'False', type: Ready}
    containerStatuses:
    - restartCount: 0
      state:
        waiting: {}
    phase: Pending
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {nvidia.com/use-gputype: none such, scheduling.k8s.io/group-name: unplaced-202eaa9d-6b23-44ff-bd79-b6a4cfb9e1fe}
    creationTimestamp: '2026-12-27T06:33:17Z'
    labels: {volcano.sh/job-name: unplaced, volcano.sh/job-namespace: default, volcano.sh/queue-name: default, volcano.sh/task-index: '0', volcano.sh/task-spec: w}
    name: unplaced-w-0
    namespace: default
  spec:
    containers:
    - command: [sh, -c, exec sleep 600]
      name: main
      resources:
        limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
        requests: {}
  status:
    cards: []
    conditions:
    - {message: the machine has too little volcano.sh/vgpu-number free, reason: Unschedulable, status: 'False', type: PodScheduled}
    - {status: 'False', type: Ready}
    containerStatuses:
    - restartCount: 0
      state:
        waiting: {}
    phase: Pending
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {scheduling.k8s.io/group-name: podgroup-3f716086-44d2-4b3e-b0b3-85fdede50fd5}
    creationTimestamp: '2026-12-27T06:33:17Z'
    name: claimant
    namespace: default
  spec:
    containers:
    - command: [sh, -c, echo started; exec sleep 600]
      name: main
      resources:
        claims:
        - {name: gpu}
        limits: {}
        requests: {}
    resourceClaims:
    - {name: gpu, resourceClaimName: shared}
  status:
    cards:
    - {cores: 10, memory: 1024, uuid: GPU-50259ac9-b0df-5482-85b3-28563e6ce110}
    conditions:
    - {status: 'True', type: PodScheduled}
    - {status: 'True', type: Ready}
    containerStatuses:
    - restartCount: 0
      state:
        running: {}
    phase: Running
    startTime: '2026-12-27T06:33:17Z'
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {scheduling.k8s.io/group-name: aborting-86a59fd0-46e9-4aa4-bc56-9c25a9415d76}
    creationTimestamp: '2026-12-27T06:33:17Z'
    labels: {volcano.sh/job-name: aborting, volcano.sh/job-namespace: default, volcano.sh/queue-name: default, volcano.sh/task-index: '0', volcano.sh/task-spec: w}
    name: aborting-w-0
    namespace: default
  spec:
    containers:
    - command: [sh, -c, 'echo "pod $VC_TASK_INDEX is up"; if [ $VC_TASK_INDEX = 1 ]; then trap "" TERM; >aborting; exec sleep 600; fi; until [ -e aborting ]; do sleep 0.05; done; exit 3']
      name: main
      resources:
        limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
        requests: {}
    terminationGracePeriodSeconds: 600
  status:
    cards:
    - {cores: 0, memory: 100, uuid: GPU-50259ac9-b0df-5482-85b3-28563e6ce110}
    conditions:
    - {status: 'True', type: PodScheduled}
    - {status: 'False', type: Ready}
    containerStatuses:
    - restartCount: 0
      state:
        terminated: {exitCode: 3, finishedAt: '2026-12-27T06:33:18Z'}
    phase: Failed
    startTime: '2026-12-27T06:33:17Z'
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {scheduling.k8s.io/group-name: aborting-86a59fd0-46e9-4aa4-bc56-9c25a9415d76}
    creationTimestamp: '2026-12-27T06:33:17Z'
    labels: {volcano.sh/job-name: aborting, volcano.sh/job-namespace: default, volcano.sh/queue-name: default, volcano.sh/task-index: '1', volcano.sh/task-spec: w}
    name: aborting-w-1
    namespace: default
  spec:
    containers:
    - command: [sh, -c, 'echo "pod $VC_TASK_INDEX is up"; if [ $VC_TASK_INDEX = 1 ]; then trap "" TERM; >aborting; exec sleep 600; fi; until [ -e aborting ]; do sleep 0.05; done; exit 3']
      name: main
      resources:
        limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
        requests: {}
    terminationGracePeriodSeconds: 600
  status:
    cards:
    - {cores: 0, memory: 100, uuid: GPU-50259ac9-b0df-5482-85b3-28563e6ce110}
    conditions:
    - {status: 'True', type: PodScheduled}
    - {status: 'False', type: Ready}
    containerStatuses:
    - restartCount: 0
      state:
        running: {}
    phase: Running
    startTime: '2026-12-27T06:33:17Z'
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {scheduling.k8s.io/group-name: completing-37e5a05c-577d-4bd5-89e1-cba141d2f2be}
    creationTimestamp: '2026-12-27T06:33:17Z'
    labels: {volcano.sh/job-name: completing, volcano.sh/job-namespace: default, volcano.sh/queue-name: default, volcano.sh/task-index: '0', volcano.sh/task-spec: w}
    name: completing-w-0
    namespace: default
  spec:
    containers:
    - command: [sh, -c, 'echo "pod $VC_TASK_INDEX is up"; if [ $VC_TASK_INDEX = 1 ]; then trap "" TERM; >completing; exec sleep 600; fi; until [ -e completing ]; do sleep 0.05; done; exit 3']
      name: main
      resources:
        limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
        requests: {}
    terminationGracePeriodSeconds: 600
  status:
    cards:
    - {cores: 0, memory: 100, uuid: GPU-50259ac9-b0df-5482-85b3-28563e6ce110}
    conditions:
    - {status: 'True', type: PodScheduled}
    - {status: 'False', type: Ready}
    containerStatuses:
    - restartCount: 0
      state:
        terminated: {exitCode: 3, finishedAt: '2026-12-27T06:33:18Z'}
    phase: Failed
    startTime: '2026-12-27T06:33:17Z'
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {scheduling.k8s.io/group-name: completing-37e5a05c-577d-4bd5-89e1-cba141d2f2be}
    creationTimestamp: '2026-12-27T06:33:17Z'
    labels: {volcano.sh/job-name: completing, volcano.sh/job-namespace: default, volcano.sh/queue-name: default, volcano.sh/task-index: '1', volcano.sh/task-spec: w}
    name: completing-w-1
    namespace: default
  spec:
    containers:
    - command: [sh, -c, 'echo "pod $VC_TASK_INDEX is up"; if [ $VC_TASK_INDEX = 1 ]; then trap "" TERM; >completing; exec sleep 600; fi; until [ -e completing ]; do sleep 0.05; done; exit 3']
      name: main
      resources:
        limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
        requests: {}
    terminationGracePeriodSeconds: 600
  status:
    cards:
    - {cores: 0, memory: 100, uuid: GPU-51c2fe66-137c-b71f-e850-8bf3a10944ac}
    conditions:
    - {status: 'True', type: PodScheduled}
    - {status: 'False', type: Ready}
    containerStatuses:
    - restartCount: 0
      state:
        running: {}
    phase: Running
    startTime: '2026-12-27T06:33:17Z'
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {scheduling.k8s.io/group-name: restarting-c4981914-2e6b-4a02-b45e-b211cd49234b}
    creationTimestamp: '2026-12-27T06:33:17Z'
    labels: {volcano.sh/job-name: restarting, volcano.sh/job-namespace: default, volcano.sh/queue-name: default, volcano.sh/task-index: '0', volcano.sh/task-spec: w}
    name: restarting-w-0
    namespace: default
  spec:
    containers:
    - command: [sh, -c, 'echo "pod $VC_TASK_INDEX is up"; if [ $VC_TASK_INDEX = 1 ]; then trap "" TERM; >restarting; exec sleep 600; fi; until [ -e restarting ]; do sleep 0.05; done; exit 3']
      name: main
      resources:
        limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
        requests: {}
    terminationGracePeriodSeconds: 600
  status:
    cards:
    - {cores: 0, memory: 100, uuid: GPU-51c2fe66-137c-b71f-e850-8bf3a10944ac}
    conditions:
    - {status: 'True', type: PodScheduled}
    - {status: 'False', type: Ready}
    containerStatuses:
    - restartCount: 0
      state:
        terminated: {exitCode: 3, finishedAt: '2026-12-27T06:33:18Z'}
    phase: Failed
    startTime: '2026-12-27T06:33:17Z'
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {scheduling.k8s.io/group-name: restarting-c4981914-2e6b-4a02-b45e-b211cd49234b}
    creationTimestamp: '2026-12-27T06:33:17Z'
    labels: {volcano.sh/job-name: restarting, volcano.sh/job-namespace: default, volcano.sh/queue-name: default, volcano.sh/task-index: '1', volcano.sh/task-spec: w}
    name: restarting-w-1
    namespace: default
  spec:
    containers:
    - command: [sh, -c, 'echo "pod $VC_TASK_INDEX is up"; if [ $VC_TASK_INDEX = 1 ]; then trap "" TERM; >restarting; exec sleep 600; fi; until [ -e restarting ]; do sleep 0.05; done; exit 3']
      name: main
      resources:
        limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
        requests: {}
    terminationGracePeriodSeconds: 600
  status:
    cards:
    - {cores: 0, memory: 100, uuid: GPU-51c2fe66-137c-b71f-e850-8bf3a10944ac}
    conditions:
    - {status: 'True', type: PodScheduled}
    - {status: 'False', type: Ready}
    containerStatuses:
    - restartCount: 0
      state:
        running: {}
    phase: Running
    startTime: '2026-12-27T06:33:17Z'
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {scheduling.k8s.io/group-name: terminating-2184c367-f592-4a15-a80d-7820392d02c5}
    creationTimestamp: '2026-12-27T06:33:17Z'
    labels: {volcano.sh/job-name: terminating, volcano.sh/job-namespace: default, volcano.sh/queue-name: default, volcano.sh/task-index: '0', volcano.sh/task-spec: w}
    name: terminating-w-0
    namespace: default
  spec:
    containers:
    - command: [sh, -c, 'echo "pod $VC_TASK_INDEX is up"; if [ $VC_TASK_INDEX = 1 ]; then trap "" TERM; >terminating; exec sleep 600; fi; until [ -e terminating ]; do sleep 0.05; done; exit 3']
      name: main
      resources:
        limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
        requests: {}
    terminationGracePeriodSeconds: 600
  status:
    cards:
    - {cores: 0, memory: 100, uuid: GPU-51c2fe66-137c-b71f-e850-8bf3a10944ac}
    conditions:
    - {status: 'True', type: PodScheduled}
    - {status: 'False', type: Ready}
    containerStatuses:
    - restartCount: 0
      state:
        terminated: {exitCode: 3, finishedAt: '2026-12-27T06:33:18Z'}
    phase: Failed
    startTime: '2026-12-27T06:33:17Z'
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {scheduling.k8s.io/group-name: terminating-2184c367-f592-4a15-a80d-7820392d02c5}
    creationTimestamp: '2026-12-27T06:33:17Z'
    labels: {volcano.sh/job-name: terminating, volcano.sh/job-namespace: default, volcano.sh/queue-name: default, volcano.sh/task-index: '1', volcano.sh/task-spec: w}
    name: terminating-w-1
    namespace: default
  spec:
    containers:
    - command: [sh, -c, 'echo "pod $VC_TASK_INDEX is up"; if [ $VC_TASK_INDEX = 1 ]; then trap "" TERM; >terminating; exec sleep 600; fi; until [ -e terminating ]; do sleep 0.05; done; exit 3']
      name: main
      resources:
        limits: {volcano.sh/vgpu-cores: 0, volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
        requests: {}
    terminationGracePeriodSeconds: 600
  status:
    cards:
    - {cores: 0, memory: 100, uuid: GPU-51c2fe66-137c-b71f-e850-8bf3a10944ac}
    conditions:
    - {status: 'True', type: PodScheduled}
    - {status: 'False', type: Ready}
    containerStatuses:
    - restartCount: 0
      state:
        running: {}
    phase: Running
    startTime: '2026-12-27T06:33:17Z'
- apiVersion: v1
  kind: Pod
  metadata:
    annotations: {scheduling.k8s.io/group-name: true-1903854f-681b466e-de11-40ad-a253-fd2919a8c3f6}
    creationTimestamp: '2026-12-27T06:33:18Z'
    labels: {volcano.sh/job-name: true-1903854f, volcano.sh/job-namespace: default, volcano.sh/queue-name: default, volcano.sh/task-index: '0', volcano.sh/task-spec: worker}
    name: true-1903854f-worker-0
    namespace: default
  spec:
    containers:
    - command: ['true']
      name: main
      resources:
        limits: {volcano.sh/vgpu-memory: 100, volcano.sh/vgpu-number: 1}
    terminationGracePeriodSeconds: 10
  status:
    cards:
    - {cores: 0, memory: 100, uuid: GPU-50259ac9-b0df-5482-85b3-28563e6ce110}
    conditions:
    - {status: 'True', type: PodScheduled}
    - {status: 'False', type: Ready}
    containerStatuses:
    - restartCount: 0
      state:
        terminated: {exitCode: 0, finishedAt: '2026-12-27T06:33:19Z'}
    phase: Succeeded
    startTime: '2026-12-27T06:33:18Z'
- apiVersion: v1
  involvedObject: {kind: PodGroup, name: bound-afb5d549-4bb5-4ac6-b902-0199accdfb2a, uid: afb5d549-4bb5-4ac6-b902-0199accdfb2a}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:16Z'
  message: '1/1 tasks in gang unschedulable: pod group is not ready, 1 Pending, 1 minAvailable; Pending: 1 Unschedulable (queue gate has no room: its capability is 1 of volcano.sh/vgpu-memory)'
  metadata: {creationTimestamp: '2026-12-27T06:33:16Z', name: bound-afb5d549-4bb5-4ac6-b902-0199accdfb2a.0, namespace: default}
  reason: Unschedulable
  type: Normal
- apiVersion: v1
  involvedObject: {kind: PodGroup, name: waiting-92df6564-74e7-4c6b-8010-ef3a2f926a45, uid: 92df6564-74e7-4c6b-8010-ef3a2f926a45}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: '1/1 tasks in gang unschedulable: pod group is not ready, 1 Pending, 1 minAvailable; Pending: 1 Unschedulable (queue team has no room: its capability is 2000 of volcano.sh/vgpu-memory)'
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: waiting-92df6564-74e7-4c6b-8010-ef3a2f926a45.1, namespace: default}
  reason: Unschedulable
  type: Normal
- apiVersion: v1
  involvedObject: {kind: PodGroup, name: unplaced-202eaa9d-6b23-44ff-bd79-b6a4cfb9e1fe, uid: 202eaa9d-6b23-44ff-bd79-b6a4cfb9e1fe}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: '1/1 tasks in gang unschedulable: pod group is not ready, 1 Pending, 1 minAvailable; Pending: 1 Unschedulable. Origin reason is unplaced-w-0: 0/1 nodes are unavailable: 1 Insufficient volcano.sh/vgpu-number. (the machine has too little volcano.sh/vgpu-number free)'
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: unplaced-202eaa9d-6b23-44ff-bd79-b6a4cfb9e1fe.2, namespace: default}
  reason: Unschedulable
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: running-w-0, uid: b1951882-2561-40e5-a1db-da9a70c5c215}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Started with 1000 MiB and 20 cores of GPU-50259ac9-b0df-5482-85b3-28563e6ce110
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: running-w-0.3, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: terminated-w-0, uid: 59e181bd-1ce2-4546-9bc6-9d64a65bd4ac}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Started with 100 MiB and 0 cores of GPU-50259ac9-b0df-5482-85b3-28563e6ce110
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: terminated-w-0.4, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: terminated-w-1, uid: 59e181bd-1ce2-4546-9bc6-9d64a65bd4ac}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Started with 100 MiB and 0 cores of GPU-50259ac9-b0df-5482-85b3-28563e6ce110
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: terminated-w-1.5, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: retried-w-0, uid: ee7d1d7b-1337-43a2-9a5d-d07e2e2d9fa7}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Started with no GPU
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: retried-w-0.6, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: aborted-w-0, uid: 4ad73e90-4a4c-4a15-90f5-71be82db6817}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Started with no GPU
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: aborted-w-0.7, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: completing-w-0, uid: 37e5a05c-577d-4bd5-89e1-cba141d2f2be}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Started with 100 MiB and 0 cores of GPU-50259ac9-b0df-5482-85b3-28563e6ce110
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: completing-w-0.8, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: completing-w-1, uid: 37e5a05c-577d-4bd5-89e1-cba141d2f2be}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Started with 100 MiB and 0 cores of GPU-51c2fe66-137c-b71f-e850-8bf3a10944ac
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: completing-w-1.9, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: failed-w-0, uid: 74445cc8-2c1d-4d38-96af-3a4ec581bf26}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Started with 100 MiB and 0 cores of GPU-50259ac9-b0df-5482-85b3-28563e6ce110
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: failed-w-0.10, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: terminating-w-0, uid: 2184c367-f592-4a15-a80d-7820392d02c5}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Started with 100 MiB and 0 cores of GPU-51c2fe66-137c-b71f-e850-8bf3a10944ac
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: terminating-w-0.11, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: terminating-w-1, uid: 2184c367-f592-4a15-a80d-7820392d02c5}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Started with 100 MiB and 0 cores of GPU-51c2fe66-137c-b71f-e850-8bf3a10944ac
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: terminating-w-1.12, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: aborting-w-0, uid: 86a59fd0-46e9-4aa4-bc56-9c25a9415d76}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Started with 100 MiB and 0 cores of GPU-50259ac9-b0df-5482-85b3-28563e6ce110
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: aborting-w-0.13, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: aborting-w-1, uid: 86a59fd0-46e9-4aa4-bc56-9c25a9415d76}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Started with 100 MiB and 0 cores of GPU-50259ac9-b0df-5482-85b3-28563e6ce110
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: aborting-w-1.14, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: claimant, uid: 3f716086-44d2-4b3e-b0b3-85fdede50fd5}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Started with 1024 MiB and 10 cores of GPU-50259ac9-b0df-5482-85b3-28563e6ce110
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: claimant.15, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: completed-w-0, uid: 260df77f-5201-40d3-bc41-ba8054ab0f68}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Started with 500 MiB and 10 cores of GPU-50259ac9-b0df-5482-85b3-28563e6ce110
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: completed-w-0.16, namespace: lab}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: completed-w-1, uid: 260df77f-5201-40d3-bc41-ba8054ab0f68}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Started with 500 MiB and 10 cores of GPU-50259ac9-b0df-5482-85b3-28563e6ce110
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: completed-w-1.17, namespace: lab}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: retried-w-0, uid: ee7d1d7b-1337-43a2-9a5d-d07e2e2d9fa7}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: retried-w-0.18, namespace: default}
  reason: Failed
  type: Warning
- apiVersion: v1
  involvedObject: {kind: Job, name: retried, uid: ee7d1d7b-1337-43a2-9a5d-d07e2e2d9fa7}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: RestartJob after PodFailed of retried-w-0, exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: retried.19, namespace: default}
  reason: ExecuteAction
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: retried-w-0, uid: ee7d1d7b-1337-43a2-9a5d-d07e2e2d9fa7}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Started with no GPU
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: retried-w-0.20, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: aborted-w-0, uid: 4ad73e90-4a4c-4a15-90f5-71be82db6817}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: aborted-w-0.21, namespace: default}
  reason: Failed
  type: Warning
- apiVersion: v1
  involvedObject: {kind: Job, name: aborted, uid: 4ad73e90-4a4c-4a15-90f5-71be82db6817}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: AbortJob after PodFailed of aborted-w-0, exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: aborted.22, namespace: default}
  reason: ExecuteAction
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Job, name: aborted, uid: 4ad73e90-4a4c-4a15-90f5-71be82db6817}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: PodFailed of aborted-w-0, exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: aborted.23, namespace: default}
  reason: Aborted
  type: Warning
- apiVersion: v1
  involvedObject: {kind: Pod, name: failed-w-0, uid: 74445cc8-2c1d-4d38-96af-3a4ec581bf26}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Exit code 3; restarting
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: failed-w-0.24, namespace: default}
  reason: BackOff
  type: Warning
- apiVersion: v1
  involvedObject: {kind: Pod, name: failed-w-0, uid: 74445cc8-2c1d-4d38-96af-3a4ec581bf26}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Started with 100 MiB and 0 cores of GPU-50259ac9-b0df-5482-85b3-28563e6ce110
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: failed-w-0.25, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: restarting-w-0, uid: c4981914-2e6b-4a02-b45e-b211cd49234b}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Started with 100 MiB and 0 cores of GPU-51c2fe66-137c-b71f-e850-8bf3a10944ac
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: restarting-w-0.26, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: restarting-w-1, uid: c4981914-2e6b-4a02-b45e-b211cd49234b}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Started with 100 MiB and 0 cores of GPU-51c2fe66-137c-b71f-e850-8bf3a10944ac
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: restarting-w-1.27, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: terminated-w-0, uid: 59e181bd-1ce2-4546-9bc6-9d64a65bd4ac}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: Exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: terminated-w-0.28, namespace: default}
  reason: Failed
  type: Warning
- apiVersion: v1
  involvedObject: {kind: Job, name: terminated, uid: 59e181bd-1ce2-4546-9bc6-9d64a65bd4ac}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:17Z'
  message: TerminateJob after PodFailed of terminated-w-0, exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:17Z', name: terminated.29, namespace: default}
  reason: ExecuteAction
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: completing-w-0, uid: 37e5a05c-577d-4bd5-89e1-cba141d2f2be}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: Exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: completing-w-0.30, namespace: default}
  reason: Failed
  type: Warning
- apiVersion: v1
  involvedObject: {kind: Job, name: completing, uid: 37e5a05c-577d-4bd5-89e1-cba141d2f2be}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: CompleteJob after PodFailed of completing-w-0, exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: completing.31, namespace: default}
  reason: ExecuteAction
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Job, name: terminated, uid: 59e181bd-1ce2-4546-9bc6-9d64a65bd4ac}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: PodFailed of terminated-w-0, exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: terminated.32, namespace: default}
  reason: Terminated
  type: Warning
- apiVersion: v1
  involvedObject: {kind: Pod, name: retried-w-0, uid: ee7d1d7b-1337-43a2-9a5d-d07e2e2d9fa7}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: Exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: retried-w-0.33, namespace: default}
  reason: Failed
  type: Warning
- apiVersion: v1
  involvedObject: {kind: Job, name: retried, uid: ee7d1d7b-1337-43a2-9a5d-d07e2e2d9fa7}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: RestartJob after PodFailed of retried-w-0, exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: retried.34, namespace: default}
  reason: ExecuteAction
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: retried-w-0, uid: ee7d1d7b-1337-43a2-9a5d-d07e2e2d9fa7}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: Started with no GPU
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: retried-w-0.35, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: failed-w-0, uid: 74445cc8-2c1d-4d38-96af-3a4ec581bf26}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: Exit code 3; restarting
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: failed-w-0.36, namespace: default}
  reason: BackOff
  type: Warning
- apiVersion: v1
  involvedObject: {kind: Pod, name: failed-w-0, uid: 74445cc8-2c1d-4d38-96af-3a4ec581bf26}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: Started with 100 MiB and 0 cores of GPU-50259ac9-b0df-5482-85b3-28563e6ce110
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: failed-w-0.37, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: terminating-w-0, uid: 2184c367-f592-4a15-a80d-7820392d02c5}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: Exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: terminating-w-0.38, namespace: default}
  reason: Failed
  type: Warning
- apiVersion: v1
  involvedObject: {kind: Job, name: terminating, uid: 2184c367-f592-4a15-a80d-7820392d02c5}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: TerminateJob after PodFailed of terminating-w-0, exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: terminating.39, namespace: default}
  reason: ExecuteAction
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: aborting-w-0, uid: 86a59fd0-46e9-4aa4-bc56-9c25a9415d76}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: Exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: aborting-w-0.40, namespace: default}
  reason: Failed
  type: Warning
- apiVersion: v1
  involvedObject: {kind: Job, name: aborting, uid: 86a59fd0-46e9-4aa4-bc56-9c25a9415d76}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: AbortJob after PodFailed of aborting-w-0, exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: aborting.41, namespace: default}
  reason: ExecuteAction
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Job, name: completed, uid: 260df77f-5201-40d3-bc41-ba8054ab0f68}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: 2 of 2 pods succeeded
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: completed.42, namespace: lab}
  reason: Completed
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: retried-w-0, uid: ee7d1d7b-1337-43a2-9a5d-d07e2e2d9fa7}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: Exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: retried-w-0.43, namespace: default}
  reason: Failed
  type: Warning
- apiVersion: v1
  involvedObject: {kind: Job, name: retried, uid: ee7d1d7b-1337-43a2-9a5d-d07e2e2d9fa7}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: RestartJob after PodFailed of retried-w-0, exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: retried.44, namespace: default}
  reason: ExecuteAction
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Job, name: retried, uid: ee7d1d7b-1337-43a2-9a5d-d07e2e2d9fa7}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: PodFailed of retried-w-0, exit code 3, with no retry left
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: retried.45, namespace: default}
  reason: Failed
  type: Warning
- apiVersion: v1
  involvedObject: {kind: Pod, name: failed-w-0, uid: 74445cc8-2c1d-4d38-96af-3a4ec581bf26}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: Exit code 3; restarting
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: failed-w-0.46, namespace: default}
  reason: BackOff
  type: Warning
- apiVersion: v1
  involvedObject: {kind: Pod, name: failed-w-0, uid: 74445cc8-2c1d-4d38-96af-3a4ec581bf26}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: Started with 100 MiB and 0 cores of GPU-50259ac9-b0df-5482-85b3-28563e6ce110
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: failed-w-0.47, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: restarting-w-0, uid: c4981914-2e6b-4a02-b45e-b211cd49234b}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: Exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: restarting-w-0.48, namespace: default}
  reason: Failed
  type: Warning
- apiVersion: v1
  involvedObject: {kind: Job, name: restarting, uid: c4981914-2e6b-4a02-b45e-b211cd49234b}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: RestartJob after PodFailed of restarting-w-0, exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: restarting.49, namespace: default}
  reason: ExecuteAction
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Pod, name: failed-w-0, uid: 74445cc8-2c1d-4d38-96af-3a4ec581bf26}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: Exit code 3
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: failed-w-0.50, namespace: default}
  reason: Failed
  type: Warning
- apiVersion: v1
  involvedObject: {kind: Job, name: failed, uid: 74445cc8-2c1d-4d38-96af-3a4ec581bf26}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: 0 of 1 pods succeeded
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: failed.51, namespace: default}
  reason: Failed
  type: Warning
- apiVersion: v1
  involvedObject: {kind: Pod, name: true-1903854f-worker-0, uid: 681b466e-de11-40ad-a253-fd2919a8c3f6}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:18Z'
  message: Started with 100 MiB and 0 cores of GPU-50259ac9-b0df-5482-85b3-28563e6ce110
  metadata: {creationTimestamp: '2026-12-27T06:33:18Z', name: true-1903854f-worker-0.52, namespace: default}
  reason: Started
  type: Normal
- apiVersion: v1
  involvedObject: {kind: Job, name: true-1903854f, uid: 681b466e-de11-40ad-a253-fd2919a8c3f6}
  kind: Event
  lastTimestamp: '2026-12-27T06:33:19Z'
  message: 1 of 1 pods succeeded
  metadata: {creationTimestamp: '2026-12-27T06:33:19Z', name: true-1903854f.53, namespace: default}
  reason: Completed
  type: Normal
