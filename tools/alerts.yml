# Alert rules for Prometheus, on the series of `ionic-rdma-jobs serve`. Only those of a stalled and
# of a silent job need a counter of the firmware's. The critical ones are those for which
# `ionic-rdma-jobs check` fails.
groups:
  - name: ionic_rdma_rs
    rules:
      - alert: IonicRdmaCardMissing
        expr: ionic_rdma_trouble{trouble=~"missing|unreadable"} == 1
        # A card whose firmware restarts is back by then, and has its own alert.
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.device }} is {{ $labels.trouble }}. `ionic-rdma-jobs ports` says why."
      - alert: IonicRdmaNoCardRead
        expr: ionic_rdma_up == 0 unless on (job, instance) ionic_rdma_trouble
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The exporter finds no card. `ionic-rdma-jobs check` says why.
      - alert: IonicRdmaDeviceStopped
        expr: ionic_rdma_trouble{trouble="stopped"} == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.device }} has stopped, which ended its jobs. `dmesg` says why."
      - alert: IonicRdmaDeviceRestarted
        expr: ionic_rdma_trouble{trouble="restarted"} == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.device }} was restarted, which ended its jobs. `dmesg` says why."
      - alert: IonicRdmaLinkDown
        expr: ionic_rdma_trouble{trouble="down"} == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.device }} has no link."
      - alert: IonicRdmaLinkFlapping
        expr: ionic_rdma_trouble{trouble="flapping"} == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.device }} keeps losing its link."
      - alert: IonicRdmaRetriesExceeded
        expr: increase(ionic_rdma_qp_failures_by_cause_total{cause="retries_exceeded"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A QP of {{ $labels.device }} ran out of retries. `ionic-rdma-jobs failures` names it.
      - alert: IonicRdmaQpFailed
        expr: increase(ionic_rdma_qp_failures_by_cause_total{cause!="retries_exceeded"}[10m]) > 0
        labels:
          severity: info
        annotations:
          summary: A QP of {{ $labels.device }} failed with {{ $labels.cause }}. `ionic-rdma-jobs failures` names it.
      - alert: IonicRdmaJobStalled
        # The job has tried, and all that it has received were refusals. It needs the token.
        expr: >-
          increase(ionic_rdma_by_job_timeouts_total[2m]) + increase(ionic_rdma_by_job_rx_rnr_naks_total[2m]) > 0
          and increase(ionic_rdma_by_job_rx_packets_total[2m]) <= increase(ionic_rdma_by_job_rx_rnr_naks_total[2m])
        # At one scrape a minute, a late scrape or a long timeout leaves the 2 minutes without a rise.
        keep_firing_for: 3m
        labels:
          severity: warning
        annotations:
          summary: Job {{ $labels.uuid }} gets nothing through on {{ $labels.device }}. `ionic-rdma-jobs stalls` says why.
      - alert: IonicRdmaJobSilent
        # A job of a scheduler, or a pod, has QPs and has used them, and no host of it sends any more.
        # Totals that are stale on one of its cards show nothing. It needs the token.
        expr: >-
          sum by (job, manager, uuid) (
            increase(ionic_rdma_by_job_tx_packets_total{manager=~"slurm|pbs|k8s"}[4m])
            or increase(ionic_rdma_by_job_tx_bytes_total{manager=~"slurm|pbs|k8s"}[4m])
          ) == 0
          and on (job, manager, uuid) (
            ionic_rdma_job_qps > 0 and (ionic_rdma_by_job_tx_packets_total > 0 or ionic_rdma_by_job_tx_bytes_total > 0)
          )
          unless on (job, manager, uuid) (
            ionic_rdma_job_qps and on (job, instance, device) ionic_rdma_job_totals_age_seconds > 60
          )
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Job {{ $labels.uuid }} has sent nothing for 5 minutes. `ionic-rdma-jobs blame` says whom it waits for.
      - alert: IonicRdmaCountersStale
        expr: ionic_rdma_port_stats_age_seconds > 60 or ionic_rdma_job_totals_age_seconds > 60
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The firmware of {{ $labels.device }} does not give its counters.
      - alert: IonicRdmaJobTotalsOff
        expr: ionic_rdma_job_totals_on == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.device }} keeps no totals by job, since the parameter job_totals is 0."
      - alert: IonicRdmaExporterDown
        # Under another job name, a target is known for a day by what it gave.
        expr: up{job="ionic_rdma"} == 0 or (up == 0 and on (job, instance) last_over_time(ionic_rdma_up[1d]))
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: ionic-rdma-jobs at {{ $labels.instance }} cannot be scraped.
