# Varve on one machine, with fixed passwords and no login. See docs/how-to/compose.md.
#
#   docker compose up --build --wait        Kafka on localhost:9092, the console on localhost:9180
#   docker compose up -d --scale broker=5
#   docker compose --profile monitoring up -d

name: varve

services:
  # The one address of all brokers. Other containers connect to kafka:19092.
  kafka:
    image: haproxy:3.2.26-alpine
    volumes:
      - ./deploy/compose/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro,z
    ports:
      - 127.0.0.1:9092:9092
      - 127.0.0.1:29092-29107:29092-29107
      - 127.0.0.1:9180:9180
    healthcheck:
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9180/readyz"]
      interval: 2s
      start_period: 1m
    depends_on:
      broker: { condition: service_healthy }
    restart: on-failure

  broker:
    build: { context: ., dockerfile: deploy/Dockerfile }
    command:
      - serve
      - --listen=0.0.0.0:9092
      # Each broker is listed on its own port. With one port, brokers would differ only by the letter case of the
      # name, and a client on musl finds a name in /etc/hosts only in its exact case.
      - --advertise=localhost:29092-29107
      - --listen=0.0.0.0:19092
      - --advertise=kafka:19092-19107
      - --http=0.0.0.0:9180
      # This is safe because the console's port is published on loopback only.
      - --console-open-records
    # These are variables, not flags, so that commands such as 'docker compose exec broker varve check' get them too.
    environment:
      VARVE_POSTGRES: postgres://varve:varve@postgres:5432/varve?sslmode=disable
      VARVE_BUCKET: minio://minio:9000/varve?tls=false
      VARVE_BROKERS: kafka:19092
      AWS_ACCESS_KEY_ID: varve
      AWS_SECRET_ACCESS_KEY: varve-secret
    deploy:
      replicas: 2
    healthcheck:
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9180/readyz"]
      interval: 2s
      start_period: 1m
    depends_on:
      postgres: { condition: service_healthy }
      bucket: { condition: service_completed_successfully }
    stop_grace_period: 45s
    restart: on-failure

  postgres:
    image: postgres:18.6-alpine
    # Enough connections for the 16 brokers that HAProxy can find.
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: varve
      POSTGRES_PASSWORD: varve
      POSTGRES_DB: varve
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      # Check over TCP. The temporary server that sets up a new volume answers only on its socket, and then stops.
      test: [CMD, pg_isready, -q, -h, 127.0.0.1, -U, varve]
      interval: 2s
      start_period: 1m
    restart: on-failure

  # MinIO's own images cannot be pulled without an account, so this runs Silo, a fork of MinIO.
  minio:
    image: &minio pgsty/silo:RELEASE.2026-10-26T00-00-00Z@sha256:7bb2aff6b89efe1cb1303c10fc21d579447434ed06649ac9ec05a5e2dbf30ad7
    command: [server, --address, "0.0.0.0:9000", /data]
    environment:
      MINIO_ROOT_USER: varve
      MINIO_ROOT_PASSWORD: varve-secret
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes:
      - minio:/data
    healthcheck:
      test: [CMD, curl, -fsS, --noproxy, "*", "http://127.0.0.1:9000/minio/health/cluster"]
      interval: 2s
      start_period: 1m
    restart: on-failure

  bucket:
    image: *minio
    entrypoint: [mc, mb, --ignore-existing, store/varve]
    environment:
      MC_HOST_store: http://varve:varve-secret@minio:9000
    depends_on:
      minio: { condition: service_healthy }

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.13.1
    volumes:
      - ./deploy/monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro,z
      - ./deploy/monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro,z
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090
    healthcheck:
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
      start_period: 1m
    restart: on-failure

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.3.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/dashboard.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./deploy/monitoring/grafana-datasource.yml:/etc/grafana/provisioning/datasources/varve.yml:ro,z
      - ./deploy/monitoring/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/varve.yml:ro,z
      - ./deploy/monitoring/dashboard.json:/var/lib/grafana/dashboards/dashboard.json:ro,z
    ports:
      - 127.0.0.1:3000:3000
    healthcheck:
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 5s
      start_period: 2m
    depends_on:
      prometheus: { condition: service_healthy }
    restart: on-failure

volumes:
  postgres:
  minio:
  prometheus:
