groups:
  - name: turnd
    rules:
      - alert: TurndAbsent
        expr: absent(turnd_turns_capacity)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No turnd node is being scraped.
          description: Either none runs, or the network policy keeps Prometheus out.

      - alert: TurndCommitsStalled
        expr: turnd_commits_stalled == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot commit."
          description: Its turns are paused and it refuses new ones. Its log has the database's error.

      - alert: TurndCommitsSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(turnd_commit_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The slowest commits take {{ $value | humanizeDuration }}.
          description: Every token waits for a commit. Look at the database's disk, CPU and synchronous replicas.

      - alert: TurndTurnsFailing
        expr: |
          sum by (job) (rate(turnd_turn_duration_seconds_count{turnd_status="error"}[5m]))
            / sum by (job) (rate(turnd_turn_duration_seconds_count[5m])) > 0.05
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of turns fail."
          description: The label error_type of turnd_turn_duration_seconds_count says why.

      - alert: TurndRequestsFailing
        expr: |
          sum by (job) (rate(http_server_request_duration_seconds_count{http_response_status_code=~"5.."}[5m]))
            / sum by (job) (rate(http_server_request_duration_seconds_count[5m])) > 0.05
            and on (job) turnd_turns_capacity
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get a 5xx."
          description: The label turnd_code of turnd_refusals_total says why.

      - alert: TurndFailingOver
        expr: |
          sum by (job, gen_ai_agent_name) (rate(turnd_failovers_total[5m]))
            / sum by (job, gen_ai_agent_name) (rate(turnd_turn_duration_seconds_count[5m])) > 0.2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the turns of {{ $labels.gen_ai_agent_name }} end on a fallback."
          description: The label error_type of gen_ai_client_operation_duration_seconds_count says why.

      - alert: TurndFirstTokenSlow
        expr: |
          histogram_quantile(0.95,
            sum by (job, gen_ai_agent_name, le) (rate(turnd_turn_time_to_first_token_seconds_bucket[5m]))) > 20
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: One turn in twenty of {{ $labels.gen_ai_agent_name }} shows nothing for {{ $value | humanizeDuration }}.
          description: A slow turn's trace shows whether a hook or a model took the time.

      - alert: TurndNearlyFull
        expr: turnd_turns_running / turnd_turns_capacity > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs {{ $value | humanizePercentage }} of node.max_turns."
          description: When it is full, it refuses turns and adopts none. Add nodes.

      - alert: TurndOutboxBehind
        expr: max by (job) (turnd_outbox_age_seconds) > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A receipt has waited {{ $value | humanizeDuration }} for the turn_complete hook.
          description: GET /admin/outbox shows each one's last error.

      - alert: TurndOutboxAbandoned
        expr: max by (job) (turnd_outbox_abandoned) > 0
        labels: { severity: critical }
        annotations:
          summary: turnd has given up delivering {{ $value }} receipts.
          description: Mend the turn_complete hook, and then POST /admin/outbox/retry.
