apiVersion: v1
kind: ConfigMap
metadata: {{- include "turnd.metadata" . | nindent 2 }}
data:
  turnd.toml: {{ include "turnd.config" . | quote }}
