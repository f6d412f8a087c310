{{- define "turnd.name" -}}
{{ ternary .Release.Name (printf "%s-turnd" .Release.Name) (contains "turnd" .Release.Name) | trunc 53 | trimSuffix "-" }}
{{- end }}

{{- define "turnd.selector" -}}
app.kubernetes.io/name: turnd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "turnd.labels" -}}
{{ include "turnd.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "turnd.metadata" -}}
name: {{ include "turnd.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "turnd.labels" . | nindent 2 }}
{{- end }}

{{/* turnd.toml, with the drain from which the grace period is reckoned. */}}
{{- define "turnd.config" -}}
{{- $config := fromToml .Values.config }}
{{- with $config.Error }}{{ fail (printf "config is not valid TOML: %s" .) }}{{ end }}
{{- if dig "node" "drain" "" $config }}
{{- fail "Set shutdown.drainSeconds in place of node.drain, so that the grace period matches it." }}
{{- end }}
{{- merge $config (dict "node" (dict "drain" (printf "%ds" (int .Values.shutdown.drainSeconds)))) | toToml }}
{{- end }}
