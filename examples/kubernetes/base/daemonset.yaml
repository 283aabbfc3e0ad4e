# Rendered from charts/hamipy by `make manifests`.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hamipy
  namespace: hamipy
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: hamipy
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hamipy
        hami.io/webhook: ignore
      annotations:
        hamipy/injector: hami
    spec:
      serviceAccountName: hamipy
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: gpu
                operator: In
                values:
                - "on"
            - matchExpressions:
              - key: nvidia.com/gpu.present
                operator: In
                values:
                - "true"
      priorityClassName: system-node-critical
      tolerations:
      - effect: NoSchedule
        key: nvidia.com/gpu
        operator: Exists
      - effect: NoSchedule
        key: volcano.sh/gpu-memory
        operator: Exists
      securityContext:
        runAsUser: 0
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: coordinator
          image: "hamipy:0.2.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          args:
            - coordinator
            - --listen=:9394
            - --mode=enforce
            - --prune=7d
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: metadata.namespace }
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
            limits:
              memory: 512Mi
            requests:
              cpu: 20m
              memory: 100Mi
          volumeMounts:
            - { name: vgpu, mountPath: /usr/local/vgpu }
            - { name: shared, mountPath: /tmp/vgpulock }
            - { name: old-volcano, mountPath: /tmp/vgpu }
        - name: installer
          image: "hamipy:0.2.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          args:
            - install
            - --watch
            - --stay
            - --after-coordinator
            - --mounted-as=/usr/local/vgpu/libvgpu.so
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: metadata.namespace }
          lifecycle:
            preStop: # taking this pod off a node for good is the way back to HAMi-core
              exec:
                command: [hamipy, install, --undo, --unless-kept-by=hamipy]
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 5m
              memory: 32Mi
          volumeMounts:
            - { name: vgpu, mountPath: /usr/local/vgpu }
            - { name: shared, mountPath: /tmp/vgpulock }
            - { name: old-volcano, mountPath: /tmp/vgpu }
      volumes:
        - name: vgpu
          hostPath: { path: "/usr/local/vgpu", type: DirectoryOrCreate }
        - name: shared
          hostPath: { path: "/tmp/vgpulock", type: DirectoryOrCreate }
        - name: old-volcano
          hostPath: { path: "/tmp/vgpu", type: DirectoryOrCreate }
