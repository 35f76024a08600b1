# Alert rules for Prometheus, on the series of `ionic-rdma-jobs serve`.
groups:
  - name: ionic_rdma_rs
    rules:
      - alert: IonicRdmaRetriesExceeded
        expr: increase(ionic_rdma_port_req_tx_retry_excd_err_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A QP of {{ $labels.device }} ran out of retries. `ionic-rdma-jobs failures` names it.
      - alert: IonicRdmaCountersStale
        expr: ionic_rdma_port_stats_age_ms > 60000 or ionic_rdma_job_totals_age_ms > 60000
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The firmware of {{ $labels.device }} does not give its counters.
      - alert: IonicRdmaDeviceStopped
        expr: increase(ionic_rdma_device_stops_total[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.device }} has stopped, which ended its jobs. `dmesg` says why."
