# docker compose -f deploy/compose.yaml up --build --detach, and then http://localhost:3000
name: kmstream

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

x-kmstream: &kmstream
  <<: *confined
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  tmpfs: [/tmp]

services:
  # Makes the daemon's token and Grafana's admin password, once. Each container runs as another
  # user, so the files are readable by all, and each is mounted only where it is needed.
  secrets:
    <<: *kmstream
    restart: "no"
    user: "0:0"
    network_mode: none
    healthcheck: {disable: true}
    entrypoint:
      - sh
      - -ec
      - |
        for file in /secrets/daemon/token /secrets/grafana/password; do
          test -s $$file || python3 -c 'import secrets; print(secrets.token_hex(24))' > $$file
          chmod 644 $$file
        done
    volumes:
      - token:/secrets/daemon
      - password:/secrets/grafana

  daemon:
    <<: *kmstream
    command: [/etc/kmstream/kmstream.toml]
    depends_on:
      secrets: {condition: service_completed_successfully}
    ports: ["127.0.0.1:${DAEMON_PORT:-9750}:9750"]
    stop_grace_period: 2m
    volumes:
      - ./compose/kmstream.toml:/etc/kmstream/kmstream.toml:ro
      - token:/secrets/daemon:ro
      - state:/var/lib/kmstream

  feed:
    <<: *kmstream
    entrypoint:
      - sh
      - -ec
      - KMSTREAM_TOKEN=$$(cat /secrets/daemon/token) exec kmstream demo --feed http://daemon:9750
    depends_on:
      daemon: {condition: service_healthy}
    healthcheck: {disable: true}
    volumes:
      - token:/secrets/daemon:ro

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    depends_on:
      secrets: {condition: service_completed_successfully}
    read_only: true
    volumes:
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/rules.yml:/etc/prometheus/rules.yml:ro
      - token:/secrets/daemon:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.3.1
    depends_on:
      secrets: {condition: service_completed_successfully}
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana/password
      # Anyone on this machine may look. The domain check keeps other sites' pages out.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SERVER_ENFORCE_DOMAIN: "true"
      GF_SERVER_ROOT_URL: http://localhost:${GRAFANA_PORT:-3000}/
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/kmstream.json
      GF_FEATURE_TOGGLES_ENABLE: prometheusSpecialCharsInLabelValues
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./compose/datasource.yml:/etc/grafana/provisioning/datasources/kmstream.yml:ro
      - ./compose/dashboards.yml:/etc/grafana/provisioning/dashboards/kmstream.yml:ro
      - ./grafana/kmstream.json:/etc/grafana/dashboards/kmstream.json:ro
      - password:/secrets/grafana:ro
      - grafana:/var/lib/grafana

volumes:
  token:
  password:
  state:
  prometheus:
  grafana:
