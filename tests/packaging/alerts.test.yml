# For `promtool test rules`. The first device has each trouble, and the second has none.
rule_files: [../../tools/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'ionic_rdma_port_req_tx_retry_excd_err_total{device="a"}', values: 3 3 3 4 4 4}
      - {series: 'ionic_rdma_port_req_tx_retry_excd_err_total{device="b"}', values: 3x5}
      - {series: 'ionic_rdma_port_stats_age_ms{device="a"}', values: 0+61000x5}
      - {series: 'ionic_rdma_port_stats_age_ms{device="b"}', values: 0 0 0 0 0 61000}
      - {series: 'ionic_rdma_device_stops_total{device="a"}', values: 0 0 1 1 1 1}
      - {series: 'ionic_rdma_device_stops_total{device="b"}', values: 1x5}
    alert_rule_test:
      - eval_time: 5m
        alertname: IonicRdmaRetriesExceeded
        exp_alerts:
          - exp_labels: {device: a, severity: warning}
            exp_annotations:
              summary: A QP of a ran out of retries. `ionic-rdma-jobs failures` names it.
      - eval_time: 5m
        alertname: IonicRdmaCountersStale
        exp_alerts:
          - exp_labels: {device: a, severity: warning}
            exp_annotations:
              summary: The firmware of a does not give its counters.
      - eval_time: 5m
        alertname: IonicRdmaDeviceStopped
        exp_alerts:
          - exp_labels: {device: a, severity: critical}
            exp_annotations:
              summary: a has stopped, which ended its jobs. `dmesg` says why.
