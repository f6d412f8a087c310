apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "turnd.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # While the database is away no pod is ready, and that must not hold up the cluster's maintenance.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "turnd.selector" . | nindent 6 }}
