# For `promtool test rules`: the alerts whose cause takes minutes or is outside the exporter. The
# guest tests run the others on pages from real faults.
rule_files: [../../tools/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'ionic_rdma_port_stats_age_seconds{device="a"}', values: 0+61x5 0}
      - {series: 'ionic_rdma_port_stats_age_seconds{device="b"}', values: 0 0 0 0 0 61 0}
    alert_rule_test:
      - eval_time: 5m
        alertname: IonicRdmaCountersStale
        exp_alerts:
          - exp_labels: {device: a, severity: warning}
            exp_annotations:
              summary: The firmware of a does not give its counters.
      - {eval_time: 6m, alertname: IonicRdmaCountersStale}

  - interval: 1m
    input_series:
      - {series: 'up{job="ionic_rdma", instance="never"}', values: 0x60 1}
      - {series: 'up{job="own_name", instance="later"}', values: 1 0x59 1}
      - {series: 'ionic_rdma_up{job="own_name", instance="later"}', values: 1 stale _x59 1}
      - {series: 'up{job="node", instance="another"}', values: 0x61}
    alert_rule_test:
      - eval_time: 60m
        alertname: IonicRdmaExporterDown
        exp_alerts:
          - exp_labels: {job: ionic_rdma, instance: never, severity: warning}
            exp_annotations:
              summary: ionic-rdma-jobs at never cannot be scraped.
          - exp_labels: {job: own_name, instance: later, severity: warning}
            exp_annotations:
              summary: ionic-rdma-jobs at later cannot be scraped.
      - {eval_time: 61m, alertname: IonicRdmaExporterDown}

  - interval: 1m
    input_series:
      - {series: 'ionic_rdma_up{instance="empty"}', values: 0x5}
      - {series: 'ionic_rdma_up{instance="has_a_card"}', values: 0x5}
      - {series: 'ionic_rdma_trouble{instance="has_a_card", trouble="missing"}', values: 1x5}
    alert_rule_test:
      - eval_time: 5m
        alertname: IonicRdmaNoCardRead
        exp_alerts:
          - exp_labels: {instance: empty, severity: critical}
            exp_annotations:
              summary: The exporter finds no card. `ionic-rdma-jobs check` says why.

  - interval: 30s
    input_series:
      - {series: 'ionic_rdma_by_job_timeouts_total{uuid="cut", device="a"}', values: 0 0+3x9}
      - {series: 'ionic_rdma_by_job_rx_rnr_naks_total{uuid="cut", device="a"}', values: 0x10}
      - {series: 'ionic_rdma_by_job_rx_packets_total{uuid="cut", device="a"}', values: 0 9000x9}
      - {series: 'ionic_rdma_by_job_timeouts_total{uuid="refused", device="a"}', values: 0x10}
      - {series: 'ionic_rdma_by_job_rx_rnr_naks_total{uuid="refused", device="a"}', values: 0 0+50x9}
      - {series: 'ionic_rdma_by_job_rx_packets_total{uuid="refused", device="a"}', values: 0 9000+50x9}
      - {series: 'ionic_rdma_by_job_timeouts_total{uuid="lossy", device="a"}', values: 0+3x10}
      - {series: 'ionic_rdma_by_job_rx_rnr_naks_total{uuid="lossy", device="a"}', values: 0+50x10}
      - {series: 'ionic_rdma_by_job_rx_packets_total{uuid="lossy", device="a"}', values: 0+9000x10}
      - {series: 'ionic_rdma_by_job_timeouts_total{uuid="idle", device="a"}', values: 5x10}
      - {series: 'ionic_rdma_by_job_rx_rnr_naks_total{uuid="idle", device="a"}', values: 5x10}
      - {series: 'ionic_rdma_by_job_rx_packets_total{uuid="idle", device="a"}', values: 9000x10}
    alert_rule_test:
      - eval_time: 4m
        alertname: IonicRdmaJobStalled
        exp_alerts:
          - exp_labels: {uuid: cut, device: a, severity: warning}
            exp_annotations:
              summary: Job cut gets nothing through on a. `ionic-rdma-jobs stalls` says why.
          - exp_labels: {uuid: refused, device: a, severity: warning}
            exp_annotations:
              summary: Job refused gets nothing through on a. `ionic-rdma-jobs stalls` says why.

  # At Prometheus's default interval, with a scrape that fails and a minute without a timeout.
  - interval: 1m
    input_series:
      - {series: 'ionic_rdma_by_job_timeouts_total{uuid="cut"}', values: 0 0 1 2 stale 3 4 4 5 6x9}
      - {series: 'ionic_rdma_by_job_rx_rnr_naks_total{uuid="cut"}', values: 0x3 stale 0x13}
      - {series: 'ionic_rdma_by_job_rx_packets_total{uuid="cut"}', values: 0 9x2 stale 9x4 19+10x8}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="IonicRdmaJobStalled", alertstate="firing"}[8m])
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="IonicRdmaJobStalled", alertstate="firing", severity="warning", uuid="cut"}', value: 8}
    alert_rule_test:
      - {eval_time: 13m, alertname: IonicRdmaJobStalled}

  # Each job sends its last packet in minute 2, unless its name says otherwise.
  - interval: 1m
    input_series:
      - {series: 'ionic_rdma_by_job_tx_packets_total{manager="slurm", uuid="hung", instance="a"}', values: 0 5 9x6 stale 9x1 10}
      - {series: 'ionic_rdma_job_qps{manager="slurm", uuid="hung", instance="a"}', values: 2x8 stale 2x2}
      - {series: 'ionic_rdma_by_job_tx_packets_total{manager="slurm", uuid="hung", instance="b"}', values: 0 5 9x10}
      - {series: 'ionic_rdma_job_qps{manager="slurm", uuid="hung", instance="b"}', values: 2x12}
      - {series: 'ionic_rdma_by_job_tx_bytes_total{manager="k8s", uuid="only_bytes"}', values: 0 5 9x9 10}
      - {series: 'ionic_rdma_job_qps{manager="k8s", uuid="only_bytes"}', values: 2x12}
      - {series: 'ionic_rdma_by_job_tx_packets_total{manager="slurm", uuid="one_host_sends", instance="a"}', values: 0 5 9x10}
      - {series: 'ionic_rdma_by_job_tx_packets_total{manager="slurm", uuid="one_host_sends", instance="b"}', values: 0+5x12}
      - {series: 'ionic_rdma_job_qps{manager="slurm", uuid="one_host_sends", instance="a"}', values: 2x12}
      - {series: 'ionic_rdma_by_job_tx_packets_total{manager="slurm", uuid="ended"}', values: 0 5 9x10}
      - {series: 'ionic_rdma_job_qps{manager="slurm", uuid="ended"}', values: 2 2 0x10}
      - {series: 'ionic_rdma_by_job_tx_packets_total{manager="slurm", uuid="never_sent"}', values: 0x12}
      - {series: 'ionic_rdma_job_qps{manager="slurm", uuid="never_sent"}', values: 2x12}
      - {series: 'ionic_rdma_by_job_tx_packets_total{manager="systemd", uuid="a_service"}', values: 0 5 9x10}
      - {series: 'ionic_rdma_job_qps{manager="systemd", uuid="a_service"}', values: 2x12}
      - {series: 'ionic_rdma_by_job_tx_packets_total{manager="slurm", uuid="stale", instance="c"}', values: 0 5 9x10}
      - {series: 'ionic_rdma_job_qps{manager="slurm", uuid="stale", instance="c"}', values: 2x12}
      - {series: 'ionic_rdma_job_totals_age_seconds{instance="c"}', values: 0 0 0+60x10}
    alert_rule_test:
      - {eval_time: 6m, alertname: IonicRdmaJobSilent}
      - &silent
        eval_time: 7m
        alertname: IonicRdmaJobSilent
        exp_alerts:
          - exp_labels: {manager: slurm, uuid: hung, severity: warning}
            exp_annotations:
              summary: Job hung has sent nothing for 5 minutes. `ionic-rdma-jobs blame` says whom it waits for.
          - exp_labels: {manager: k8s, uuid: only_bytes, severity: warning}
            exp_annotations:
              summary: Job only_bytes has sent nothing for 5 minutes. `ionic-rdma-jobs blame` says whom it waits for.
      - {<<: *silent, eval_time: 10m}
      - {eval_time: 12m, alertname: IonicRdmaJobSilent}
