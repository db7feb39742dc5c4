# `docker compose up` serves on 127.0.0.1:50051. Profiles: secure, gpu, scale, shards, monitoring, load.
name: gradwire

x-server: &server
  # Only the first service builds this image: several builds of one tag at once collide.
  image: gradwire:cpu
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # The server's memory budget follows this.
  mem_limit: 4g
  restart: unless-stopped
  # --shutdown-grace, then the final checkpoint.
  stop_grace_period: 5m

# A container must listen beyond its own loopback to be reached at all. A server with this setting
# is kept private by the 127.0.0.1 in its `ports`, so to serve other machines use `secure`.
x-this-machine-only: &this-machine-only
  GRADWIRE_SERVE_ALLOW_UNAUTHENTICATED: "true"

services:
  gradwire:
    <<: *server
    build: { context: ., target: cpu }
    environment:
      <<: *this-machine-only
      GRADWIRE_SERVE_STATE_DIR: /var/lib/gradwire
    volumes: ["state:/var/lib/gradwire"]
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:9464:9464"]

  # With TLS and tokens from ./secrets, which user 10001 must be able to read. A folder and not
  # single files, so that `docker compose kill -s HUP secure` sees files that were replaced.
  secure:
    <<: *server
    profiles: [secure]
    environment:
      GRADWIRE_SERVE_TLS_CERT: /etc/gradwire/tls.crt
      GRADWIRE_SERVE_TLS_KEY: /etc/gradwire/tls.key
      GRADWIRE_SERVE_TOKEN_FILE: /etc/gradwire/tokens
      # Only this project's containers reach the HTTP port.
      GRADWIRE_SERVE_PUBLIC_METRICS: "true"
      GRADWIRE_SERVE_STATE_DIR: /var/lib/gradwire
    volumes: ["./secrets:/etc/gradwire:ro", "secure-state:/var/lib/gradwire"]
    ports: ["127.0.0.1:50053:50051"]

  gpu:
    <<: *server
    profiles: [gpu]
    build: { context: ., target: cuda, args: { CUDA: "${CUDA:-13}" } }
    image: gradwire:cuda
    environment:
      <<: *this-machine-only
      GRADWIRE_SERVE_STATE_DIR: /var/lib/gradwire
    volumes: ["gpu-state:/var/lib/gradwire"]
    ports: ["127.0.0.1:50052:50051"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  replica:
    <<: *server
    profiles: [scale]
    environment:
      <<: *this-machine-only
      GRADWIRE_SERVE_STATELESS: "true"
    deploy: { replicas: 2 }

  haproxy:
    profiles: [scale]
    image: haproxy:2.6
    environment: { GRADWIRE_BIND: ":50051" }
    volumes: ["./deploy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ports: ["127.0.0.1:50050:50051"]
    depends_on: [replica]

  # Two services and not two replicas, since each shard needs its own address and volume.
  shard-0: &shard
    <<: *server
    profiles: [shards]
    environment:
      <<: *this-machine-only
      GRADWIRE_SERVE_STATE_DIR: /var/lib/gradwire
    volumes: ["shard-0-state:/var/lib/gradwire"]
    ports: ["127.0.0.1:50060:50051"]

  shard-1:
    <<: *shard
    volumes: ["shard-1-state:/var/lib/gradwire"]
    ports: ["127.0.0.1:50061:50051"]

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v2.53.0
    volumes: ["./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:11.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/gradwire/dashboard.json
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/gradwire.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/gradwire/dashboard.json:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

  load:
    <<: *server
    profiles: [load]
    restart: "no"
    command: [load, --address, "${LOAD_ADDRESS:-gradwire:50051}", --duration, "30"]
    healthcheck: { disable: true }
    depends_on:
      gradwire: { condition: service_healthy }

volumes:
  state:
  gpu-state:
  secure-state:
  shard-0-state:
  shard-1-state:
