{{- if .Values.monitoring.prometheusOperator }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "turnd.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "turnd.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - { port: http, path: /metrics }
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "turnd.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "turnd.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "turnd.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  turnd.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
