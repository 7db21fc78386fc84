rule_files: [alerts.yaml]
tests:
  - name: only the node whose replies are late, and the gateway that fails, raise alerts
    interval: 1m
    input_series:
      - { series: 'tacet_gateway_replies_total{instance="a"}', values: 0+1000x15 }
      - { series: 'tacet_gateway_late_replies_total{instance="a",over_ms="10"}', values: 0+50x15 }
      - { series: 'tacet_gateway_replies_total{instance="b"}', values: 0+1000x15 }
      - { series: 'tacet_gateway_late_replies_total{instance="b",over_ms="1"}', values: 0+500x15 }
      - { series: 'tacet_gateway_late_replies_total{instance="b",over_ms="10"}', values: 0+1x15 }
      - { series: 'tacet_relay_requests_total{gateway="acme",kind="cell"}', values: 0+1000x15 }
      - { series: 'tacet_relay_errors_total{gateway="acme",status="502"}', values: 0+100x15 }
      - { series: 'tacet_relay_requests_total{gateway="other",kind="cell"}', values: 0+1000x15 }
      - { series: 'tacet_relay_errors_total{gateway="other",status="400"}', values: 0+100x15 }
    promql_expr_test:
      - expr: count by (alertname, instance, gateway) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="TacetRepliesLate",instance="a"}', value: 1 }
          - { labels: '{alertname="TacetRelayCannotReachGateway",gateway="acme"}', value: 1 }

  - name: each agent that is down, failing or slow is named, and a caller's own mistakes blame none
    interval: 1m
    input_series:
      - { series: 'tacet_gateway_agent_up{agent="dead"}', values: 0x20 }
      - { series: 'tacet_gateway_agent_up{agent="well"}', values: 1x20 }
      - { series: 'tacet_gateway_agent_calls_total{agent="well",outcome="ok"}', values: 0+100x20 }
      - { series: 'tacet_gateway_agent_calls_total{agent="well",outcome="TASK_NOT_FOUND"}', values: 0+100x20 }
      - { series: 'tacet_gateway_agent_calls_total{agent="flaky",outcome="ok"}', values: 0+100x20 }
      - { series: 'tacet_gateway_agent_calls_total{agent="flaky",outcome="AGENT_BAD_RESPONSE"}', values: 0+10x20 }
      - { series: 'tacet_gateway_agent_answer_seconds_bucket{agent="slow",le="60"}', values: 0+50x20 }
      - { series: 'tacet_gateway_agent_answer_seconds_bucket{agent="slow",le="300"}', values: 0+100x20 }
      - { series: 'tacet_gateway_agent_answer_seconds_bucket{agent="slow",le="+Inf"}', values: 0+100x20 }
      - { series: 'tacet_gateway_agent_answer_seconds_bucket{agent="well",le="60"}', values: 0+100x20 }
      - { series: 'tacet_gateway_agent_answer_seconds_bucket{agent="well",le="+Inf"}', values: 0+100x20 }
    promql_expr_test:
      - expr: count by (alertname, agent) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="TacetAgentDown",agent="dead"}', value: 1 }
          - { labels: '{alertname="TacetAgentFailing",agent="flaky"}', value: 1 }
          - { labels: '{alertname="TacetAgentSlow",agent="slow"}', value: 1 }

  - name: a common refusal, a refused reload, an old certificate and a silent gateway raise alerts
    interval: 1m
    input_series:
      - { series: 'tacet_gateway_calls_total{outcome="admitted"}', values: 0+100x20 }
      - { series: 'tacet_gateway_calls_total{outcome="TOKEN_SPENT"}', values: 0+50x20 }
      - { series: 'tacet_gateway_calls_total{outcome="TOKEN_EXPIRED"}', values: 0+1x20 }
      - { series: 'tacet_reload_failed{instance="a"}', values: 1x20 }
      - { series: 'tacet_reload_failed{instance="b"}', values: 0x20 }
      - { series: 'tacet_certificate_expiry_timestamp_seconds{instance="a"}', values: 86400x20 }
      - { series: 'tacet_certificate_expiry_timestamp_seconds{instance="b"}', values: 8640000x20 }
      - { series: 'tacet_sidecar_gateway_up{instance="c"}', values: 0x20 }
      - { series: 'tacet_sidecar_gateway_up{instance="d"}', values: 1x20 }
    promql_expr_test:
      - expr: count by (alertname, instance, outcome) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="TacetCallsRefused",outcome="TOKEN_SPENT"}', value: 1 }
          - { labels: '{alertname="TacetReloadFailed",instance="a"}', value: 1 }
          - { labels: '{alertname="TacetCertificateExpiring",instance="a"}', value: 1 }
          - { labels: '{alertname="TacetGatewayNotAnswering",instance="c"}', value: 1 }
