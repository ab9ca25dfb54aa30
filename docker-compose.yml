# The service, and a replay of CoverType into it. The service makes a key unless you set
# STREAMFOREST_API_KEY; `docker compose exec service cat key` shows it.
#
# `docker compose up cluster` starts the service on Ray and PostgreSQL instead, on port 8001.
# `docker compose up consume` starts it with a Kafka broker, and learns from the topic `events`.

x-ray: &ray
  profiles: [cluster]
  build:
    context: .
    args:
      EXTRAS: "[ray]"
  read_only: true
  init: true
  restart: unless-stopped
  shm_size: 2gb
  tmpfs: [/tmp]
  environment: &ray-environment
    HOME: /tmp
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN_PATH: /data/ray-token
    RAY_USAGE_STATS_ENABLED: "0"
    NODE: --object-store-memory=2000000000 --num-gpus=0
  volumes:
    - cluster-data:/data
  healthcheck:
    disable: true
  entrypoint: [sh, -ec]

services:
  service:
    build: .
    read_only: true
    restart: unless-stopped
    stop_grace_period: 90s
    environment:
      STREAMFOREST_API_KEY: ${STREAMFOREST_API_KEY:-}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - data:/data

  replay:
    build: .
    read_only: true
    depends_on:
      service:
        condition: service_healthy
    healthcheck:
      disable: true
    environment:
      STREAMFOREST_URL: http://service:8000
      STREAMFOREST_API_KEY: ${STREAMFOREST_API_KEY:-}
    volumes:
      - data:/data:ro
    entrypoint: [sh, -c]
    command:
      - STREAMFOREST_API_KEY=$${STREAMFOREST_API_KEY:-$$(cat key)} exec streamforest replay covertype --model covertype

  # One node without authentication, so only the other containers can reach it.
  kafka:
    profiles: [kafka]
    image: apache/kafka:4.1.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - kafka-data:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server=kafka:9092, --list]
      interval: 30s
      start_period: 1m

  consume:
    profiles: [kafka]
    build:
      context: .
      args:
        EXTRAS: "[kafka]"
    read_only: true
    restart: unless-stopped
    stop_grace_period: 90s
    depends_on:
      kafka:
        condition: service_healthy
      service:
        condition: service_healthy
    healthcheck:
      disable: true
    environment:
      STREAMFOREST_URL: http://service:8000
      STREAMFOREST_API_KEY: ${STREAMFOREST_API_KEY:-}
    volumes:
      - data:/data:ro
    entrypoint: [sh, -c]
    command:
      - >-
        STREAMFOREST_API_KEY=$${STREAMFOREST_API_KEY:-$$(cat key)} exec streamforest consume
        --brokers kafka:9092 --topic events --target label --model events
        --dead-letter-topic events.invalid

  # Makes the secrets, and compiles the kernels once for all the nodes.
  cluster-setup:
    <<: *ray
    restart: "no"
    command:
      - |
        umask 077
        for secret in ray-token postgres-password; do
          [ -s $$secret ] || python -c "import secrets; print(secrets.token_hex(32), end='')" > $$secret
        done
        python -c "from streamforest.streaming.stream import warm_up; warm_up()"

  postgres:
    profiles: [cluster]
    image: postgres:17
    restart: unless-stopped
    depends_on:
      cluster-setup:
        condition: service_completed_successfully
    environment:
      POSTGRES_PASSWORD_FILE: /cluster/postgres-password
    volumes:
      - cluster-data:/cluster:ro
      - journal:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 2s
      start_period: 1m

  # It has no memory to offer, so no model lives on it. Without that empty file, Ray would ask the
  # clouds' metadata addresses where it is running.
  ray-head:
    <<: *ray
    depends_on:
      cluster-setup:
        condition: service_completed_successfully
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('ray-head', 6379))"]
      interval: 2s
      start_period: 1m
    command:
      - |
        echo '{}' > ~/ray_bootstrap_config.yaml
        exec ray start --head --block --include-dashboard=false --memory=0 $$NODE

  ray-worker:
    <<: *ray
    depends_on:
      ray-head:
        condition: service_healthy
    command:
      - exec ray start --address=ray-head:6379 --block $$NODE

  # A front end has to be on a node.
  cluster:
    <<: *ray
    stop_grace_period: 90s
    depends_on:
      postgres:
        condition: service_healthy
      ray-worker:
        condition: service_started
    environment:
      <<: *ray-environment
      STREAMFOREST_API_KEY: ${STREAMFOREST_API_KEY:-}
    ports:
      - 127.0.0.1:8001:8000
    healthcheck:
      start_period: 5m
    command:
      - |
        ray start --address=ray-head:6379 --memory=0 $$NODE
        export STREAMFOREST_DATABASE=postgresql://postgres:$$(cat postgres-password)@postgres/postgres
        exec streamforest serve --ray ray-head:6379 --snapshots /data/snapshots

volumes:
  data:
  cluster-data:
  journal:
  kafka-data:
