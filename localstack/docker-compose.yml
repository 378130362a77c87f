# Varve on LocalStack's S3, through the driver that it uses on Amazon's. See docs/how-to/localstack.md.
#
#   docker compose up --build --wait        Kafka on localhost:9092, the console on localhost:9180
#   docker compose run --rm smoke

name: varve-localstack

x-varve: &varve
  build: { context: .., dockerfile: deploy/Dockerfile }
  environment:
    VARVE_POSTGRES: postgres://varve:varve@postgres:5432/varve?sslmode=disable
    VARVE_BUCKET: s3://varve/log?region=us-east-1&endpoint=http://localstack:4566
    VARVE_BROKERS: kafka:19092
    AWS_ACCESS_KEY_ID: test
    AWS_SECRET_ACCESS_KEY: test

services:
  kafka:
    extends: { file: ../docker-compose.yml, service: kafka }
    depends_on:
      broker: { condition: service_healthy }

  broker:
    <<: *varve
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
      # Records reach the bucket while you watch.
      - --checkpoint-interval=2s
    deploy:
      replicas: 2
    healthcheck:
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9180/readyz"]
      interval: 2s
      start_period: 1m
    depends_on:
      postgres: { condition: service_healthy }
      localstack: { condition: service_healthy }
    stop_grace_period: 45s

  postgres:
    image: postgres:18.6-alpine
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: varve
      POSTGRES_PASSWORD: varve
      POSTGRES_DB: varve
    # LocalStack forgets its objects when it stops, and brokers refuse a database that outlived its bucket.
    tmpfs: [/var/lib/postgresql]
    healthcheck:
      test: [CMD, pg_isready, -q, -h, 127.0.0.1, -U, varve]
      interval: 2s
      start_period: 1m

  localstack:
    # The last release that runs without an account's token.
    image: localstack/localstack:4.14.0@sha256:3ebc37595918b8accb852f8048fef2aff047d465167edd655528065b07bc364a
    environment:
      SERVICES: s3
      DISABLE_EVENTS: "1"
      SKIP_SSL_CERT_DOWNLOAD: "1"
    volumes:
      - ./create-bucket.sh:/etc/localstack/init/ready.d/create-bucket.sh:ro,z
    ports:
      - 127.0.0.1:4566:4566
    healthcheck:
      # Healthy only once the bucket exists.
      test: [CMD, curl, -fsSI, --noproxy, "*", "http://127.0.0.1:4566/varve"]
      interval: 2s
      start_period: 2m

  smoke:
    <<: *varve
    profiles: [smoke]
    entrypoint: [sh, /smoke.sh]
    volumes:
      - ./smoke.sh:/smoke.sh:ro,z
    depends_on:
      kafka: { condition: service_healthy }
