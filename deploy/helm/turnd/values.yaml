image:
  # Required: where you pushed the image of deploy/Dockerfile.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: a Secret whose keys become environment variables. It holds TURND_DATABASE_URL, TURND_ADMIN_KEY, and
# whatever `config` names, such as providers' keys.
existingSecret: ""

# The text of turnd.toml. While it names no producer, the scripted demo answers.
config: ""

# More variables, as a container's `env` lists them. OTEL_EXPORTER_OTLP_ENDPOINT goes here.
env: []

shutdown:
  # How long a pod serves on after it was told to stop, while load balancers learn of that.
  preStopSeconds: 5
  # node.drain: how long turns that cannot move to another pod get to finish. The grace period follows from both.
  drainSeconds: 120

# Unless autoscaling is on.
replicas: 2

autoscaling:
  enabled: true
  minReplicas: 2
  maxReplicas: 10
  # Percent of the CPU request.
  targetCpu: 70
  # Also scale on turnd_turns_running, if above 0. That needs an adapter for the custom metrics API.
  targetTurns: 0

# There is no CPU limit, since throttling would stall every stream of the pod, and the renewal of its lease.
resources:
  requests:
    cpu: 500m
    memory: 1Gi
  limits:
    memory: 2Gi

# What the sandbox of an omp producer needs: see docs/omp.md. The pods then no longer fit the restricted level.
agents:
  enabled: false
  # The source of the volume for workspaces, such as a persistentVolumeClaim. An emptyDir if empty.
  volume: {}

# That of the pods' first address: IPv4 or IPv6.
ipFamily: IPv4

service:
  type: ClusterIP
  port: 80
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  # The Secret with the host's certificate.
  tlsSecret: ""
  annotations: {}
  # The console, /admin, /metrics and /internal stay inside the cluster.
  paths: [/api, /ai-sdk, /ag-ui]

networkPolicy:
  enabled: true
  # Who may connect beside turnd's own pods. Add your ingress controller and Prometheus if they are in other namespaces.
  from:
    - podSelector: {}
  # If there are rules here, pods reach only these, DNS and each other. List the database, producers, hooks and collector.
  egress: []

monitoring:
  # A PodMonitor and a PrometheusRule, for the Prometheus Operator.
  prometheusOperator: false
  # A ConfigMap with the dashboard, for Grafana's sidecar.
  dashboard: false
  # Labels by which your Prometheus selects them.
  labels: {}

serviceAccount:
  # For example, the role that may use the bucket of files.s3_url.
  annotations: {}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
# For example, the database's CA certificate.
volumes: []
volumeMounts: []
