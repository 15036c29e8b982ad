# A primary, a replica and three Sentinels:
#   DEWAR_PASSWORD=... docker compose -f docker/compose.sentinel.yaml up -d
# Clients join the network "nodes", and ask a Sentinel on port 26379 for the primary named "dewar".
# Sentinel records each change of roles in the configuration files, so those are in the volumes, and
# are written here only once. Sentinel saves the password unquoted, so it must hold no space, quote
# or backslash.
name: dewar-sentinel

x-node: &node
  image: dewar
  pull_policy: never
  entrypoint:
    - sh
    - -c
    - |
      [ -e node.conf ] || printf '%s\n' "include /etc/dewar/dewar.conf" "$$@" >node.conf
      exec dewar-server node.conf --pool-size 1gb --requirepass "$$PASSWORD" --masterauth "$$PASSWORD"
    - sh
  environment: &password {PASSWORD: "${DEWAR_PASSWORD:?set DEWAR_PASSWORD}"}
  restart: unless-stopped
  stop_grace_period: 2m

x-sentinel: &sentinel
  image: dewar-sentinel
  pull_policy: never
  entrypoint:
    - sh
    - -c
    - |
      case "$$PASSWORD" in *[[:space:]\"\'\\]*)
        echo "DEWAR_PASSWORD must hold no space, quote or backslash" >&2
        exit 1 ;;
      esac
      [ -e sentinel.conf ] || cat >sentinel.conf <<END
      requirepass "$$PASSWORD"
      sentinel monitor dewar 172.29.0.11 6379 2
      sentinel auth-pass dewar "$$PASSWORD"
      sentinel down-after-milliseconds dewar 5000
      sentinel failover-timeout dewar 15000
      END
      exec redis-sentinel sentinel.conf
  environment: *password
  depends_on: [node1, node2]
  restart: unless-stopped

services:
  # Sentinel knows a server by its address, so each has a fixed one.
  node1:
    <<: *node
    build: {context: .., dockerfile: docker/Dockerfile}
    pull_policy: build
    volumes: ["node1:/data"]
    networks: {nodes: {ipv4_address: 172.29.0.11}}
  node2:
    <<: *node
    command: ["replicaof 172.29.0.11 6379"]
    volumes: ["node2:/data"]
    networks: {nodes: {ipv4_address: 172.29.0.12}}
  sentinel1:
    <<: *sentinel
    build: {context: ., dockerfile: Dockerfile.sentinel}
    pull_policy: build
    volumes: ["sentinel1:/data"]
    networks: {nodes: {ipv4_address: 172.29.0.21}}
  sentinel2:
    <<: *sentinel
    volumes: ["sentinel2:/data"]
    networks: {nodes: {ipv4_address: 172.29.0.22}}
  sentinel3:
    <<: *sentinel
    volumes: ["sentinel3:/data"]
    networks: {nodes: {ipv4_address: 172.29.0.23}}

networks:
  nodes:
    ipam: {config: [{subnet: 172.29.0.0/24}]}

volumes:
  node1:
  node2:
  sentinel1:
  sentinel2:
  sentinel3:
