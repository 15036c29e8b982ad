# One server with its pool on /dev/dax0.0, which its group must be able to read and write:
#   DEWAR_PASSWORD=... DAX_GID=$(stat -c %g /dev/dax0.0) docker compose -f docker/compose.dax.yaml up -d
name: dewar-dax
services:
  dewar:
    image: dewar
    build: {context: .., dockerfile: docker/Dockerfile}
    pull_policy: build
    command: ["--requirepass", "${DEWAR_PASSWORD:?set DEWAR_PASSWORD}", "--pool-path", "/dev/dax0.0"]
    devices: ["/dev/dax0.0:/dev/dax0.0"]
    group_add: ["${DAX_GID:?set DAX_GID to the group of /dev/dax0.0}"]
    ports: ["127.0.0.1:6379:6379"]
    restart: unless-stopped
