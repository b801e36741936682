global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: kmstream
    authorization:
      credentials_file: /secrets/daemon/token
    static_configs:
      - targets: ["daemon:9750"]
