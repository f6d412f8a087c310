# turnd, PostgreSQL and an OpenTelemetry collector on one machine. docs/deploy.md says how to start it.
name: turnd

services:
  turnd:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    # The secrets that turnd.toml names, such as providers' keys, go into this file too.
    env_file:
      - path: .env
        required: false
    environment:
      TURND_DATABASE_URL: postgres://turnd:${POSTGRES_PASSWORD:?put one into deploy/.env}@postgres/turnd
      TURND_ADMIN_KEY: ${TURND_ADMIN_KEY:?put one into deploy/.env}
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
    volumes:
      - ./turnd.toml:/etc/turnd/turnd.toml:ro
    ports:
      - 127.0.0.1:8080:8080
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # node.drain, and 15 s for the last commits and exports.
    stop_grace_period: 40s
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy
      collector:
        condition: service_started

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: turnd
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put one into deploy/.env}
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP, since the server that sets a new database up listens on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=turnd]
      interval: 2s
      retries: 30
    restart: unless-stopped

  collector:
    image: otel/opentelemetry-collector:0.165.0
    volumes:
      - ./collector.yaml:/etc/otelcol/config.yaml:ro
    read_only: true
    restart: unless-stopped

volumes:
  postgres:
