apiVersion: 1

providers:
  - name: varve
    type: file
    options:
      path: /var/lib/grafana/dashboards
