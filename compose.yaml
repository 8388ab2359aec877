# docker compose up --detach --scale worker=4
# docker compose cp init:/config/agent.toml .
#
# Credentials are made on the first start and stay in the `config` volume. See docs/operations.md.
name: tidegate

x-tidegate: &tidegate
  build: .
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Also manages principals: docker compose run --rm init add billing
  init:
    <<: *tidegate
    entrypoint: [tidegate, init]
    environment:
      TIDEGATE_DIR: /config
      TIDEGATE_INIT_URL: ${TIDEGATE_PUBLIC_URL:-nats://127.0.0.1:${TIDEGATE_PORT:-4222}}
      TIDEGATE_INIT_WORKER_URL: nats://nats:4222
      TIDEGATE_INIT_LISTEN: 0.0.0.0:4222
      TIDEGATE_INIT_STORE: /data
      XDG_STATE_HOME: /state
    volumes: ["config:/config", "state:/state"]

  nats:
    image: nats:2.15.1-alpine
    # With another key the server would discard the store, so that is marked with its own. A store
    # in the clear loses its indexes, and then the server encrypts all of it as it starts.
    entrypoint:
      - sh
      - -ec
      - |
        key=$$(sha256sum < /config/encryption.conf | cut -c1-64)
        if ! ls /data/jetstream/*/streams/*/meta.key > /dev/null 2>&1; then
          rm -f /data/jetstream/*/streams/*/msgs/index.db
          echo "$$key" > /data/tidegate-key.sha256
        fi
        if ! grep -qx "$$key" /data/tidegate-key.sha256; then
          echo "encryption.conf holds another key than the store's: restore the config volume"
          exit 1
        fi
        exec nats-server --config /config/nats.conf
    ports: ["${TIDEGATE_BIND:-127.0.0.1}:${TIDEGATE_PORT:-4222}:4222"]
    volumes: ["config:/config:ro", "data:/data"]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "4222"]
      interval: 2s
      retries: 60
    depends_on:
      init: { condition: service_completed_successfully }

  # Creates the streams and stores the roles, and then ends.
  roles:
    <<: *tidegate
    command: [init, apply]
    environment:
      TIDEGATE_DIR: /config
      XDG_STATE_HOME: /state
    volumes: ["config:/config", "state:/state"]
    depends_on:
      nats: { condition: service_healthy }

  worker:
    <<: *tidegate
    command: [worker]
    environment:
      TIDEGATE_PROFILE: /config/worker.toml
      TIDEGATE_HTTP: 0.0.0.0:9464 # /metrics, on the compose network only
    volumes: ["config:/config:ro"]
    deploy: { replicas: 2 }
    restart: unless-stopped
    stop_grace_period: 20s
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from http.client import HTTPConnection as C; c = C("127.0.0.1:9464"); c.request("GET", "/readyz"); raise SystemExit(c.getresponse().status >= 300)
      interval: 10s
      timeout: 5s
      start_period: 30s
    depends_on:
      roles: { condition: service_completed_successfully }

  # The console and HTTP. It holds no credentials, so it has no volume. See docs/gateway.md.
  gateway:
    <<: *tidegate
    command: [gateway]
    environment:
      TIDEGATE_GATEWAY_NATS_URL: nats://nats:4222
      TIDEGATE_GATEWAY_HOST: 0.0.0.0
      TIDEGATE_GATEWAY_PORT: "8422"
      TIDEGATE_GATEWAY_ALLOW_HOST: gateway
      TIDEGATE_GATEWAY_ALLOW_PLAIN_HTTP: "true" # so it is published only on loopback
    ports: ["127.0.0.1:${TIDEGATE_GATEWAY_PORT:-8422}:8422"]
    restart: unless-stopped
    stop_grace_period: 20s
    depends_on:
      roles: { condition: service_completed_successfully }

volumes:
  config:
  data:
  state: # receipts of erasures: never restore an older copy of it
