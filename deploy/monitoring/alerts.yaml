# Example rules. They assume one installation, scraped as the job "rackjoin".
groups:
  - name: rackjoin
    rules:
      - alert: RackjoinDown
        expr: max(up{job="rackjoin"}) == 0 or absent(up{job="rackjoin"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica answers, or its database is away. Nodes' serving certificates are not being renewed.

      - alert: RackjoinHasNoLeader
        expr: max(rackjoin_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica runs the workers. Check that the database accepts writes.

      - alert: RackjoinCannotWrite
        expr: sum(increase(rackjoin_database_write_failures_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The database refuses writes. Its disk may be full; run `rackjoin doctor`.

      - alert: RackjoinClusterUnreachable
        expr: max by (cluster) (rackjoin_cluster_up) == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The CSRs of {{ $labels.cluster }} cannot be watched. Run `rackjoin doctor`.

      - alert: RackjoinHoldsCsrs
        expr: max by (cluster) (rackjoin_held_csrs) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: CSRs are left pending. `rackjoin cluster show {{ $labels.cluster }}` says why.

      - alert: RackjoinRemovedNodeReturned
        expr: max by (cluster) (rackjoin_returned_nodes) > 0
        labels: {severity: warning}
        annotations:
          summary: A removed machine is a Node of {{ $labels.cluster }} again. `rackjoin doctor` names it.

      - alert: RackjoinRecordDamaged
        expr: max(rackjoin_damaged_records) > 0
        labels: {severity: critical}
        annotations:
          summary: A record cannot be read. `rackjoin doctor` names it.

      - alert: RackjoinEnrollmentFailed
        expr: max by (cluster) (delta(rackjoin_enrollments{state="failed"}[30m])) > 0
        labels: {severity: info}
        annotations:
          summary: An enrollment in {{ $labels.cluster }} failed. See `rackjoin list --state failed`.

      - alert: RackjoinCertificateExpires
        expr: min by (certificate, cluster) (rackjoin_certificate_expiry_timestamp_seconds) - time() < 21 * 86400
        labels: {severity: warning}
        annotations:
          summary: A certificate or token ({{ $labels.certificate }}) runs out within three weeks.

      - alert: RackjoinWebhookBehind
        expr: max by (webhook) (rackjoin_webhook_backlog) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Events wait for the webhook {{ $labels.webhook }}, and are kept until it takes them.
