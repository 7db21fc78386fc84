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
