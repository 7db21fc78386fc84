# Scrape each process's --metrics-port, as the job tacet-relay, tacet-hub, tacet-gateway or tacet-sidecar.
groups:
  - name: tacet
    rules:
      - alert: TacetDown
        expr: up{job=~"tacet-(relay|hub|gateway|sidecar)"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: TacetBusy
        expr: rate(tacet_event_loop_busy_seconds_total[5m]) > 0.8 or rate(tacet_relay_worker_busy_seconds_total[5m]) > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is near its capacity. Add a node."

      - alert: TacetMemoryHigh
        expr: tacet_process_resident_memory_bytes > 512 * 2^20 or tacet_relay_worker_memory_bytes > 512 * 2^20
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} holds over 512 MiB."

      - alert: TacetReloadFailed
        expr: tacet_reload_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused its new settings, and runs on the earlier ones. Its log says why."

      - alert: TacetCertificateExpiring
        expr: tacet_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The certificate that {{ $labels.instance }} shows expires in {{ $value | humanizeDuration }}."

  - name: tacet-gateway
    rules:
      - alert: TacetAgentDown
        expr: tacet_gateway_agent_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The agent {{ $labels.agent }} does not answer {{ $labels.instance }}."

      - alert: TacetAgentFailing
        expr: |
          sum by (job, agent) (rate(tacet_gateway_agent_calls_total{
              outcome=~"AGENT_(UNREACHABLE|DISCONNECTED|TIMEOUT|BAD_.*)|INTERNAL.*"}[5m]))
            / sum by (job, agent) (rate(tacet_gateway_agent_calls_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 5% of calls to the agent {{ $labels.agent }} fail."

      # Set the limit by what your agents do. A blocking send lasts as long as its task.
      - alert: TacetAgentSlow
        expr: |
          histogram_quantile(0.95, sum by (job, agent, le) (rate(tacet_gateway_agent_answer_seconds_bucket[10m]))) > 60
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The agent {{ $labels.agent }} takes over a minute for one send in twenty."

      - alert: TacetCallsRefused
        expr: |
          sum by (job, outcome) (rate(tacet_gateway_calls_total{outcome!="admitted"}[5m]))
            / ignoring (outcome) group_left sum by (job) (rate(tacet_gateway_calls_total[5m])) > 0.2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over 20% of calls are refused with {{ $labels.outcome }}."

      - alert: TacetRepliesLate
        expr: |
          rate(tacet_gateway_late_replies_total{over_ms="10"}[5m])
            / ignoring (over_ms) rate(tacet_gateway_replies_total[5m]) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of replies leave {{ $labels.instance }} more than 10 ms late, which weakens cover. Give it more CPU."

      - alert: TacetShedding
        expr: rate(tacet_gateway_shed_cells_total[2m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is overloaded and refuses cells. Add a node."

      - alert: TacetStoreUnavailable
        expr: rate(tacet_store_failures_total[1m]) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use its store, and refuses calls. Check Redis or the disk."

      - alert: TacetAuditWebhookFailing
        expr: rate(tacet_audit_deliveries_total{outcome="failed"}[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The audit webhook is not taking records. Delegated calls are refused once the backlog is full."

      - alert: TacetAuditRecordsExpired
        expr: increase(tacet_audit_deliveries_total{outcome="expired"}[1h]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Records passed their retention before the audit webhook took them."

  - name: tacet-relay
    rules:
      - alert: TacetRelayCannotReachGateway
        expr: |
          sum by (gateway) (rate(tacet_relay_errors_total{status=~"502|504"}[5m]))
            / sum by (gateway) (rate(tacet_relay_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 5% of requests to the gateway {{ $labels.gateway }} fail."

      - alert: TacetRelayRefusing
        expr: sum by (gateway) (rate(tacet_relay_errors_total{status=~"429|503"}[5m])) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The relay's limits keep refusing requests for the gateway {{ $labels.gateway }}."

      - alert: TacetHubLinkFailing
        expr: tacet_hub_link_up == 0 or rate(tacet_hub_link_cells_total{kind=~"dropped|late"}[5m]) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The hub cannot serve the gateway {{ $labels.gateway }}, or keeps losing its cells."

  - name: tacet-sidecar
    rules:
      - alert: TacetGatewayNotAnswering
        expr: tacet_sidecar_gateway_up == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The gateway {{ $labels.gateway }} does not answer {{ $labels.instance }}. `tacet status --sidecar` says why."
