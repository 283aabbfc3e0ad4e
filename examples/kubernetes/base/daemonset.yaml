apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hamipy
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: hamipy
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hamipy
        hami.io/webhook: ignore
    spec:
      serviceAccountName: hamipy
      priorityClassName: system-node-critical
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
      securityContext:
        runAsUser: 0
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: coordinator
          image: hamipy
          # Add --observe while HAMi's own monitor runs, --lend to lend idle GPU time, and
          # --legacy-metrics for dashboards that use the old names.
          args: [coordinator, "--listen=:9394"]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            # NVML, for the metrics of whole cards. No GPU is reserved.
            - { name: NVIDIA_VISIBLE_DEVICES, value: all }
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: utility }
          ports:
            - { name: metrics, containerPort: 9394 }
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 20m, memory: 100Mi }
            limits: { memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: vgpu, mountPath: /usr/local/vgpu }
            - { name: old-volcano, mountPath: /tmp/vgpu }
        - name: installer
          image: hamipy
          args: [install, --watch, --stay]
          lifecycle:
            preStop: # so that taking this pod off a node is the way back to HAMi-core
              exec:
                command: [hamipy, install, --undo]
          resources:
            requests: { cpu: 5m, memory: 32Mi }
            limits: { memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: vgpu, mountPath: /usr/local/vgpu }
      volumes:
        - name: vgpu
          hostPath: { path: /usr/local/vgpu, type: DirectoryOrCreate }
        - name: old-volcano # where Volcano's plugin kept slices up to 1.11
          hostPath: { path: /tmp/vgpu, type: DirectoryOrCreate }
