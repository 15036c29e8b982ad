#!/bin/bash
# compose.sh PODMAN...: brings the Compose files up, with Docker Compose 2 or later as Podman's client.
# They have fixed ports, addresses and names, so it needs a network namespace and a store of its own.
set -euo pipefail
# shellcheck source=tests/deploy/expect.sh
source "$(dirname "$0")/expect.sh"
cd "$(dirname "$0")/../../docker"

work=$(mktemp -d)
export DOCKER_HOST=unix://$work/engine.sock DEWAR_PASSWORD="test $RANDOM $RANDOM" DAX_GID=4242
"$@" system service --time 0 "$DOCKER_HOST" 2>"$work/engine.log" &
service=$!
file=compose.yaml

compose() {
  "${client[@]}" --file "$file" "$@" 2>>"$work/compose.log"
}
client=(docker compose)
"${client[@]}" version >/dev/null 2>&1 || client=(docker-compose)
trap 'compose down --volumes || true; kill "$service"; wait "$service" || true; rm -rf "$work"' EXIT

show_logs() {
  tail "$work/compose.log"
  compose logs --tail 10
}

cli() {
  redis-cli -h 127.0.0.1 "$@"
}

answers() {
  [ "$(seq 100 | sed 's/^/EXISTS absent:/' | cli | sort -u)" = 0 ]
}

up() {
  compose up --detach --no-build --pull never || give_up "$file does not come up"
  wait_until answers
}

wait_until test -S "$work/engine.sock"
export REDISCLI_AUTH=$DEWAR_PASSWORD
up
expect "$file asks for the password" NOAUTH "$(env -u REDISCLI_AUTH redis-cli -h 127.0.0.1 ping)"
write_keys cli
compose down
up
expect "$file keeps its pool through down and up" pool_start:clean "$(cli info tiers)"
expect_keys cli
compose down --volumes
unset REDISCLI_AUTH

file=compose.dax.yaml
expect "$file is valid, and passes on the device's group" '"4242"' "$(compose config)"

file=compose.twemproxy.yaml
up
write_keys cli
compose kill node2
values=$(seq 30 | sed 's/^/GET key:/' | cli)
expect "with a node killed, its keys are errors" ERR "$values"
expect "and the others are served" value: "$values"
compose start node2
wait_until answers
expect_keys cli
compose down --volumes

file=compose.sentinel.yaml
compose up --detach --no-build --pull never sentinel1
names_the_cause() {
  compose logs sentinel1 | grep "must hold no space"
}
wait_until names_the_cause
compose down --volumes
DEWAR_PASSWORD=test-$RANDOM-$RANDOM
export REDISCLI_AUTH=$DEWAR_PASSWORD
sentinel() {
  redis-cli -h 172.29.0.21 -p 26379 sentinel "$@"
}
cli() {
  redis-cli -h "$(sentinel get-master-addr-by-name dewar | head -1)" "$@"
}
follows() {
  [ "$(redis-cli -h "$1" role | head -4 | xargs)" = "slave $2 6379 connected" ]
}
can_fail_over() {
  sentinel ckquorum dewar | grep "OK 3" && sentinel replicas dewar | grep -x 172.29.0.12
}
up
write_keys cli
wait_until follows 172.29.0.12 172.29.0.11
expect "the replica confirms" 1 "$(printf 'SET last 1\nWAIT 1 0\n' | cli | tail -1)"
wait_until can_fail_over
compose kill node1
wait_until cli set after-failover 1
expect_keys cli
compose start node1
wait_until follows 172.29.0.11 172.29.0.12
compose down
up
wait_until follows 172.29.0.11 172.29.0.12
expect "the roles and the data last through down and up" 1 "$(redis-cli -h 172.29.0.11 get after-failover)"
