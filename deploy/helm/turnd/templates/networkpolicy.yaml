{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "turnd.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "turnd.selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    # Pods relay to each other on the port that they serve on.
    - ports: [{ port: 8080 }]
      from:
        - podSelector:
            matchLabels: {{- include "turnd.selector" $ | nindent 14 }}
        {{- with .from }}{{ toYaml . | nindent 8 }}{{ end }}
  {{- with .egress }}
  egress:
    - ports: [{ port: 8080 }]
      to:
        - podSelector:
            matchLabels: {{- include "turnd.selector" $ | nindent 14 }}
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
