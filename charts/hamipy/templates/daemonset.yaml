{{- if and .Values.lend .Values.injector.keepMonitor }}
{{- fail "lend needs the coordinator to settle the core limits, so it cannot go with injector.keepMonitor" }}
{{- end }}
{{- $canary := .Values.canary.enabled | ternary .Values.canary dict -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hamipy
  namespace: {{ .Release.Namespace }}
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
        hamipy/injector: {{ .Values.injector.name }}
    spec:
      serviceAccountName: hamipy
      {{- $selector := merge dict ($canary.nodeSelector | default dict) (.Values.nodeSelector | default dict) }}
      {{- $optional := pick .Values "affinity" "tolerations" "priorityClassName" "runtimeClassName" }}
      {{- range $key, $value := merge (dict "nodeSelector" $selector "imagePullSecrets" .Values.image.pullSecrets) $optional }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsUser: 0
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: coordinator
          {{- include "hamipy.container" . | nindent 10 }}
          args:
            - coordinator
            - --listen=:9394
            - --mode={{ include "hamipy.mode" . }}
            {{- with .Values.prune }}
            - --prune={{ . }}
            {{- end }}
            {{- with .Values.parkIdle }}
            - --park-idle={{ . }}
            {{- end }}
            {{- $switches := dict "observe" .Values.injector.keepMonitor "lend" .Values.lend "pod-modes" .Values.podModes "no-events" (not .Values.events) "legacy-metrics" .Values.legacyMetrics }}
            {{- range $name, $on := $switches }}
            {{- if $on }}
            - --{{ $name }}
            {{- end }}
            {{- end }}
            {{- with toString .Values.grace | default $canary.grace }}
            - --grace={{ . }}
            {{- end }}
          env:
            {{- include "hamipy.env" . | nindent 12 }}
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
            {{- toYaml .Values.resources.coordinator | nindent 12 }}
          volumeMounts:
            {{- include "hamipy.mounts" . | nindent 12 }}
        - name: installer
          {{- include "hamipy.container" . | nindent 10 }}
          args:
            - install
            - --watch
            - --stay
            - --after-coordinator
            {{- if eq .Values.injector.name "hami" }}
            - --mounted-as={{ .Values.injector.libraryDir | trimSuffix "/" }}/libvgpu.so
            {{- end }}
          env:
            {{- include "hamipy.env" . | nindent 12 }}
          lifecycle:
            preStop: # taking this pod off a node for good is the way back to HAMi-core
              exec:
                command: [hamipy, install, --undo, --unless-kept-by=hamipy]
          resources:
            {{- toYaml .Values.resources.installer | nindent 12 }}
          volumeMounts:
            {{- include "hamipy.mounts" . | nindent 12 }}
      volumes:
        - name: vgpu
          hostPath: { path: {{ .Values.injector.libraryDir | quote }}, type: DirectoryOrCreate }
        - name: shared
          hostPath: { path: {{ .Values.injector.sharedDir | quote }}, type: DirectoryOrCreate }
        {{- with .Values.injector.oldSliceDir }}
        - name: old-volcano
          hostPath: { path: {{ quote . }}, type: DirectoryOrCreate }
        {{- end }}
