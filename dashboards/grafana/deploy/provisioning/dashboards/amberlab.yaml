apiVersion: 1
providers:
  - name: amberlab
    folder: amberlab
    type: file
    options:
      path: /etc/grafana/dashboards
