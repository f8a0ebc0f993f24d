# docker compose up                                              trains configs/pendulum-sac.yaml
# HEADRACE_CONFIG=configs/cartpole-dqn.yaml docker compose up    trains another, and keeps the first
# docs/containers.md has the rest.
name: headrace

x-closed: &closed
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}  # it rotates

x-build: &build
  context: .
  args:
    TORCH: ${HEADRACE_TORCH:-cpu}
    PROJECT: ${HEADRACE_PROJECT:-project}

x-secret-mount: &secret secret:/secret:ro
x-config-mount: &config
  type: bind
  source: ${HEADRACE_CONFIG:-./configs/pendulum-sac.yaml}
  target: /config/${HEADRACE_CONFIG:-pendulum-sac.yaml}
  read_only: true
  bind: {create_host_path: false}
x-needs-secret: &needs-secret
  secret: {condition: service_completed_successfully}

x-service: &service
  <<: *closed
  build: *build
  depends_on: *needs-secret  # and on nothing else: services find each other in any order
  stop_grace_period: 30s
  dns_opt: ["timeout:1", "attempts:1"]  # while Redis is down, its name goes to an outside server that may not answer
  volumes: [*secret, *config]
  environment: &variables
    HEADRACE_CONFIG: /config/${HEADRACE_CONFIG:-pendulum-sac.yaml}
    HEADRACE_NAME: ${HEADRACE_NAME:-}
    HEADRACE_SHARDS: ${HEADRACE_SHARDS:-1}
    HEADRACE_STORE: redis://redis:6379
    HEADRACE_SECRET_FILE: /secret/secret
    HEADRACE_BIND: 0.0.0.0
    HEADRACE_DATA_PORT: 5555
    HEADRACE_METRICS_PORT: 9100
  healthcheck:
    # Compose restarts only what has ended, so a frozen service is killed. The image has no curl, hence /dev/tcp.
    test:
      - CMD
      - bash
      - -c
      - |
        grep -qs '(headrace) T' /proc/[0-9]*/stat && kill -KILL -1
        exec 3<>/dev/tcp/127.0.0.1/9100; printf 'GET /health HTTP/1.0\r\n\r\n' >&3; grep -qx ok <&3
    interval: 10s
    timeout: 10s
    start_period: 60s

services:
  sampler:
    <<: *service
    command: [sampler]

  replay:
    <<: *service
    command: [replay]
    volumes: [*secret, *config, "replay:/app/runs"]
    deploy:
      replicas: ${HEADRACE_SHARDS:-1}

  learner:
    <<: *service
    command: [learner]

  updater:
    <<: *service
    command: [updater]
    volumes: [*secret, *config, "runs:/app/runs"]

  evaluator:
    <<: *service
    command: [evaluator]

  gateway:  # only with `--profile gateway`; its token is the secret, unless HEADRACE_TOKEN gives clients their own
    <<: *service
    profiles: [gateway]
    command: [gateway, --set, gateway.port=8765]
    depends_on:
      <<: *needs-secret
      replay: {condition: service_started}  # so that it is stopped first, and can hand in its last steps
    environment:
      <<: *variables
      HEADRACE_TOKEN: ${HEADRACE_TOKEN:-}
    ports: ["${GATEWAY_ADDRESS:-127.0.0.1}:${GATEWAY_PORT:-8765}:8765"]

  secret:  # generates it on the first start, and ends
    <<: *closed
    build: *build
    restart: "no"
    network_mode: none
    volumes: ["secret:/secret"]
    entrypoint: [sh, -ec]
    command: ['[ -s /secret/secret ] || python -c "import secrets; print(secrets.token_hex(32))" > /secret/secret']

  redis:  # holds nothing that the services cannot publish again, so it saves nothing
    <<: *closed
    image: redis:7
    user: redis
    depends_on: *needs-secret
    volumes: [*secret]
    tmpfs: [/data]
    command: [sh, -ec, 'secret=$$(cat /secret/secret); exec redis-server --save "" --requirepass "$${secret:?}"']
    healthcheck:
      test: [CMD-SHELL, 'REDISCLI_AUTH=$$(cat /secret/secret) redis-cli ping | grep -q PONG']
      interval: 10s

  prometheus:
    <<: *closed
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["./monitoring/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s

  grafana:
    <<: *closed
    image: grafana/grafana:11.6.0
    depends_on: *needs-secret
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    env_file: monitoring/grafana/settings.env
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secret/secret
    volumes:
      - *secret
      - grafana:/var/lib/grafana
      - ./monitoring/grafana/datasource.yml:/etc/grafana/provisioning/datasources/headrace.yml:ro
      - ./monitoring/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/headrace.yml:ro
      - ./monitoring/grafana/headrace.json:/etc/grafana/dashboards/headrace.json:ro
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 60s

volumes:
  runs:
  replay:
  secret:
  prometheus:
  grafana:
