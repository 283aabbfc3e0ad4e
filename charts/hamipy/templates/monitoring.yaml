{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: hamipy
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: hamipy
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: hamipy
  ports:
    - { name: metrics, port: 9394, targetPort: metrics }
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: hamipy
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.serviceMonitor.labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: hamipy
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      honorLabels: true # `namespace`, `pod` and `container` name the tenant, not the coordinator
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
{{- end }}
{{- if .Values.rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: hamipy
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.rules.labels }}
spec:
  {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hamipy-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.dashboard.labels }}
data:
  hamipy.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
