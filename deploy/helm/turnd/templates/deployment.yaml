{{- $ipv6 := eq .Values.ipFamily "IPv6" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "turnd.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  # A pod's successor is ready before it drains, so that its turns have somewhere to go.
  strategy:
    rollingUpdate: { maxSurge: 25%, maxUnavailable: 0 }
  selector:
    matchLabels: {{- include "turnd.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "turnd.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        checksum/config: {{ include "turnd.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "turnd.name" . }}
      enableServiceLinks: false
      # The pause, the drain, and 15 s for the last commits and exports.
      terminationGracePeriodSeconds: {{ add .Values.shutdown.preStopSeconds .Values.shutdown.drainSeconds 15 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        {{- if .Values.agents.enabled }}
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: Unconfined }
        appArmorProfile: { type: Unconfined }
      hostUsers: false
        {{- else }}
        seccompProfile: { type: RuntimeDefault }
        {{- end }}
      containers:
        - name: turnd
          image: "{{ required "Set image.repository to where you pushed the image." .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /etc/turnd/turnd.toml]
          envFrom:
            - secretRef:
                name: {{ required "Set existingSecret to a Secret with TURND_DATABASE_URL and TURND_ADMIN_KEY." .Values.existingSecret | quote }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            - name: TURND_LISTEN
              value: {{ ternary "[::]:8080" "0.0.0.0:8080" $ipv6 | quote }}
            - name: TURND_ADVERTISE
              value: {{ ternary "[$(POD_IP)]:8080" "$(POD_IP):8080" $ipv6 | quote }}
            {{- if .Values.agents.enabled }}
            - { name: TURND_DATA_DIR, value: /var/lib/turnd }
            {{- end }}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - { name: http, containerPort: 8080 }
          # turnd listens once it has migrated the database.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            preStop:
              sleep: { seconds: {{ .Values.shutdown.preStopSeconds }} }
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            {{- if .Values.agents.enabled }}
            procMount: Unmasked
            {{- end }}
          volumeMounts:
            - { name: config, mountPath: /etc/turnd, readOnly: true }
            - { name: tmp, mountPath: /tmp }
            {{- if .Values.agents.enabled }}
            - { name: agents, mountPath: /var/lib/turnd }
            {{- end }}
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap: { name: {{ include "turnd.name" . }} }
        - name: tmp
          emptyDir: {}
        {{- if .Values.agents.enabled }}
        - name: agents
          {{- .Values.agents.volume | default (dict "emptyDir" dict) | toYaml | nindent 10 }}
        {{- end }}
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "turnd.selector" $ | nindent 14 }}
        {{- end }}
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
