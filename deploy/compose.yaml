# Two gateways, PostgreSQL and a node on one machine. docs/operations.md has the steps.
name: interlock

x-interlock: &interlock
  image: ${INTERLOCK_IMAGE:-interlock:local}
  # A bare name must never be looked up in a registry, where it may be a stranger's.
  pull_policy: never
  init: true
  read_only: true
  tmpfs: ["/tmp:exec,mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  stop_grace_period: 30s
  logging: {driver: local}

x-gateway: &gateway
  <<: *interlock
  depends_on:
    setup: {condition: service_completed_successfully}
  # One home, so that both have the same keys, policy and secrets.
  volumes: ["gateways:/var/lib/interlock"]
  networks: [default, database]
  secrets: [tls.crt, tls.key]
  ulimits: {nofile: 65536}
  healthcheck:
    test:
      - CMD
      - python3
      - -c
      # It sends nothing secret, and the certificate need not name the loopback.
      - |
        import http.client, ssl
        gateway = http.client.HTTPSConnection("127.0.0.1:8642", context=ssl._create_unverified_context())
        gateway.request("GET", "/health")
        raise SystemExit(gateway.getresponse().status != 200)
    interval: 10s
    timeout: 5s
    start_period: 30s

services:
  postgres:
    image: postgres:15-bookworm
    user: postgres
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    logging: {driver: local}
    environment:
      POSTGRES_PASSWORD_FILE: /run/secrets/postgres-password
    secrets: [postgres-password, database-password]
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./database.sql:/docker-entrypoint-initdb.d/database.sql:ro
    networks: [database]
    healthcheck:
      # Over TCP, because the server that runs database.sql has only a socket.
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 5s
      start_period: 60s

  # The home remembers the database and its password.
  setup:
    <<: *interlock
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
    entrypoint: [sh, -ec]
    command:
      - |
        PGPASSWORD=$$(cat /run/secrets/database-password)
        export PGPASSWORD
        exec interlock database use 'postgresql://interlock@postgres:5432/interlock?sslmode=disable'
    volumes: ["gateways:/var/lib/interlock"]
    networks: [database]
    secrets: [database-password]

  gateway-1:
    <<: *gateway
    hostname: gateway-1
    ports: ["${INTERLOCK_BIND:-127.0.0.1}:8642:8642"]
    command: >-
      serve --host 0.0.0.0 --port 8642 --tls-cert /run/secrets/tls.crt --tls-key /run/secrets/tls.key
      --public-url ${INTERLOCK_PUBLIC_URL:-https://localhost:8642}
      --node-port 8643 --node-address gateway-1:8643 --node-address gateway-2:8643

  gateway-2:
    <<: *gateway
    hostname: gateway-2
    ports: ["${INTERLOCK_BIND:-127.0.0.1}:8652:8642"]
    command: >-
      serve --host 0.0.0.0 --port 8642 --tls-cert /run/secrets/tls.crt --tls-key /run/secrets/tls.key
      --public-url ${INTERLOCK_PUBLIC_URL:-https://localhost:8652}
      --node-port 8643 --node-address gateway-1:8643 --node-address gateway-2:8643

  node:
    <<: *interlock
    hostname: node
    command: node start
    # A stage needs user namespaces, mounts and a fresh /proc, and Docker's defaults forbid all three.
    # Without the last three lines the node connects but refuses every command.
    security_opt:
      - no-new-privileges:true
      - seccomp=unconfined
      - apparmor=unconfined
      - systempaths=unconfined
    volumes: ["node:/var/lib/interlock", "workspace:/srv/workspace"]

networks:
  database: {internal: true}

volumes:
  postgres:
  gateways:
  node:
  workspace:

secrets:
  postgres-password: {file: secrets/postgres-password}
  database-password: {file: secrets/database-password}
  tls.crt: {file: secrets/tls.crt}
  tls.key: {file: secrets/tls.key}
