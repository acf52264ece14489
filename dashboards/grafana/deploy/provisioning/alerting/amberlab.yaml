# An example. It has one instance for each run and rule, and goes to Grafana's default contact point.
apiVersion: 1
groups:
  - name: amberlab
    folder: amberlab
    interval: 1m
    rules:
      - uid: amberlab-frozen
        title: A run was frozen
        condition: B
        for: 0s
        noDataState: OK
        execErrState: Error
        annotations:
          summary: The rule {{ .Labels.rule }} froze the run {{ .Labels.run_id }}.
        data:
          - refId: A
            datasourceUid: amberlab
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: A
              format: table
              sql: |
                SELECT run_id, rule, count() AS freezes
                FROM findings
                WHERE action = 'freeze' AND $__timeFilter(ts)
                GROUP BY run_id, rule
          - refId: B
            datasourceUid: __expr__
            model:
              refId: B
              type: threshold
              expression: A
              conditions:
                - evaluator: {type: gt, params: [0]}
