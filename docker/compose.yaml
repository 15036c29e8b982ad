# One server with its pool in a volume:
#   DEWAR_PASSWORD=... docker compose -f docker/compose.yaml up -d
name: dewar
services:
  dewar:
    image: dewar
    build: {context: .., dockerfile: docker/Dockerfile}
    pull_policy: build
    command: ["--requirepass", "${DEWAR_PASSWORD:?set DEWAR_PASSWORD}", "--pool-size", "1gb"]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["pool:/data"]
    restart: unless-stopped
    # A clean stop writes the whole pool to disk.
    stop_grace_period: 2m
volumes:
  pool:
