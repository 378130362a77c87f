# Prometheus for docker-compose.yml. The name of a scaled service resolves to each of its containers.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml # beside this file

scrape_configs:
  - job_name: varve
    dns_sd_configs:
      - names: [broker]
        type: A
        port: 9180
        refresh_interval: 15s
