apiVersion: 1
providers:
  - name: kmstream
    type: file
    options:
      path: /etc/grafana/dashboards
