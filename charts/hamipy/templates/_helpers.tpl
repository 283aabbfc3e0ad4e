{{- define "hamipy.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* YAML reads a bare `off` as false. */}}
{{- define "hamipy.word" -}}
{{ if kindIs "bool" . }}off{{ else if . }}{{ . }}{{ end }}
{{- end }}

{{- define "hamipy.mode" -}}
{{ include "hamipy.word" .Values.mode }}
{{- with include "hamipy.word" .Values.memoryMode }},memory={{ . }}{{ end }}
{{- with include "hamipy.word" .Values.coresMode }},cores={{ . }}{{ end }}
{{- end }}

{{- define "hamipy.container" -}}
image: {{ include "hamipy.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{- define "hamipy.env" -}}
- name: NODE_NAME
  valueFrom:
    fieldRef: { fieldPath: spec.nodeName }
- name: POD_NAMESPACE
  valueFrom:
    fieldRef: { fieldPath: metadata.namespace }
{{- end }}

{{- define "hamipy.mounts" -}}
- { name: vgpu, mountPath: /usr/local/vgpu }
- { name: shared, mountPath: /tmp/vgpulock }
{{- if .Values.injector.oldSliceDir }}
- { name: old-volcano, mountPath: /tmp/vgpu }
{{- end }}
{{- end }}
