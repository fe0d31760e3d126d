# Alert rules for acctd's daemons. Name this file under rule_files, and scrape the daemons in a job named acctd.
groups:
  - name: acctd
    rules:
      - alert: AcctdDown
        expr: up{job="acctd"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "acctd does not answer on {{ $labels.instance }}. Its records wait there until it runs again."
      - alert: AcctdCannotStore
        expr: acctd_store_failing == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "acctd cannot store records on {{ $labels.instance }}. Look at the disk of its state directory."
      - alert: AcctdLostRecords
        expr: increase(acctd_losses_total[1h]) > 0 or increase(acctd_sink_dropped_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "acctd has lost something on {{ $labels.instance }}. acctd status there says what."
      - alert: AcctdSinkFailing
        expr: acctd_sink_failing == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The sink {{ $labels.sink }} fails on {{ $labels.instance }}. acctd status there says why."
      - alert: AcctdRecordsRefused
        expr: increase(acctd_sink_set_aside_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The sink {{ $labels.sink }} refused records of {{ $labels.instance }}. The daemon's log says why."
      - alert: AcctdBacklogGrows
        expr: acctd_sink_backlog > 10000 and deriv(acctd_sink_backlog[30m]) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The sink {{ $labels.sink }} does not keep up with {{ $labels.instance }}."
      - alert: AcctdStuckSteps
        expr: acctd_stuck_steps > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Steps have ended on {{ $labels.instance }}, and their processes cannot be killed."
      - alert: AcctdReloadFailed
        expr: acctd_reload_failed == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "acctd refused its new configuration on {{ $labels.instance }}, and would not start with it."
      - alert: AcctdPeaksNotExact
        expr: acctd_info{peak!="exact"}
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Peaks are not exact on {{ $labels.instance }}. acctd doctor there gives the reason."
