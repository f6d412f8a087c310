# For `promtool test rules`. The job `well` must raise nothing, and the job `ill` everything.
rule_files: [../../deploy/helm/turnd/monitoring/alerts.yaml]

tests:
  - interval: 1m
    input_series:
      - { series: 'turnd_turns_capacity{job="well"}', values: 100+0x30 }
      - { series: 'turnd_turns_running{job="well"}', values: 70+0x30 }
      - { series: 'turnd_commits_stalled{job="well"}', values: 0+0x30 }
      - { series: 'turnd_commit_duration_seconds_bucket{job="well",le="0.128"}', values: 0+100x30 }
      - { series: 'turnd_commit_duration_seconds_bucket{job="well",le="+Inf"}', values: 0+100x30 }
      - { series: 'turnd_turn_duration_seconds_count{job="well",turnd_status="complete"}', values: 0+99x30 }
      - { series: 'turnd_turn_duration_seconds_count{job="well",turnd_status="error"}', values: 0+1x30 }
      - { series: 'turnd_failovers_total{job="well"}', values: 0+10x30 }
      - { series: 'turnd_turn_time_to_first_token_seconds_bucket{job="well",le="10.24"}', values: 0+100x30 }
      - { series: 'turnd_turn_time_to_first_token_seconds_bucket{job="well",le="+Inf"}', values: 0+100x30 }
      - { series: 'http_server_request_duration_seconds_count{job="well",http_response_status_code="429"}', values: 0+99x30 }
      - { series: 'http_server_request_duration_seconds_count{job="well",http_response_status_code="503"}', values: 0+1x30 }
      - { series: 'http_server_request_duration_seconds_count{job="not-turnd",http_response_status_code="500"}', values: 0+9x30 }
      - { series: 'turnd_outbox_age_seconds{job="well"}', values: 30+0x30 }
      - { series: 'turnd_outbox_abandoned{job="well"}', values: 0+0x30 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 30m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples: [{ labels: '{alertname="TurndAbsent"}', value: 1 }]

  - interval: 1m
    input_series:
      - { series: 'turnd_turns_capacity{job="ill"}', values: 100+0x30 }
      - { series: 'turnd_turns_running{job="ill"}', values: 90+0x30 }
      - { series: 'turnd_commits_stalled{job="ill"}', values: 1+0x30 }
      - { series: 'turnd_commit_duration_seconds_bucket{job="ill",le="0.512"}', values: 0+100x30 }
      - { series: 'turnd_commit_duration_seconds_bucket{job="ill",le="+Inf"}', values: 0+100x30 }
      - { series: 'turnd_turn_duration_seconds_count{job="ill",turnd_status="complete"}', values: 0+90x30 }
      - { series: 'turnd_turn_duration_seconds_count{job="ill",turnd_status="error"}', values: 0+10x30 }
      - { series: 'turnd_failovers_total{job="ill"}', values: 0+30x30 }
      - { series: 'turnd_turn_time_to_first_token_seconds_bucket{job="ill",le="40.96"}', values: 0+100x30 }
      - { series: 'turnd_turn_time_to_first_token_seconds_bucket{job="ill",le="+Inf"}', values: 0+100x30 }
      - { series: 'http_server_request_duration_seconds_count{job="ill",http_response_status_code="200"}', values: 0+90x30 }
      - { series: 'http_server_request_duration_seconds_count{job="ill",http_response_status_code="503"}', values: 0+10x30 }
      - { series: 'turnd_outbox_age_seconds{job="ill"}', values: 0+60x30 }
      - { series: 'turnd_outbox_abandoned{job="ill"}', values: 1+0x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="TurndCommitsStalled"}', value: 1 }
          - { labels: '{alertname="TurndCommitsSlow"}', value: 1 }
          - { labels: '{alertname="TurndTurnsFailing"}', value: 1 }
          - { labels: '{alertname="TurndRequestsFailing"}', value: 1 }
          - { labels: '{alertname="TurndFailingOver"}', value: 1 }
          - { labels: '{alertname="TurndFirstTokenSlow"}', value: 1 }
          - { labels: '{alertname="TurndNearlyFull"}', value: 1 }
          - { labels: '{alertname="TurndOutboxBehind"}', value: 1 }
          - { labels: '{alertname="TurndOutboxAbandoned"}', value: 1 }
