#!/bin/bash
# image.sh IMAGE ENGINE...: runs the image as docs/deployment.md does, and as the StatefulSet does.
set -euo pipefail
# shellcheck source=tests/deploy/expect.sh
source "$(dirname "$0")/expect.sh"

image=$1
engine=("${@:2}")
name=dewar-test-$$
password="test $RANDOM $RANDOM"
secret=$(mktemp -d)

clean_up() {
  "${engine[@]}" rm --force --volumes "$name" >/dev/null 2>&1 || true
  "${engine[@]}" volume rm --force "$name" >/dev/null 2>&1 || true
  rm -rf "$secret"
}
trap clean_up EXIT

show_logs() {
  "${engine[@]}" logs "$name" 2>&1
}

inside() {
  "${engine[@]}" exec "$name" "$@"
}

published() {
  "${engine[@]}" port "$name" "$1/tcp" | cut -d: -f2
}

cli_without_password() {
  redis-cli -h 127.0.0.1 -p "$port" "$@"
}

cli() {
  REDISCLI_AUTH=$password cli_without_password "$@"
}

# start [flags] IMAGE [settings] replaces the container, keeps the volume, and waits for its health.
start() {
  "${engine[@]}" rm --force "$name" >/dev/null 2>&1 || true
  "${engine[@]}" run --detach --name "$name" --publish 127.0.0.1::6379 --volume "$name:/data" \
    --stop-timeout 120 "$@" --pool-size 64mb >/dev/null
  wait_until inside dewar-healthcheck
  port=$(published 6379)
}

start "$image"
expect "with no password it refuses other machines" DENIED "$(cli_without_password ping 2>&1)"
expect "the server is not root" $'Uid:\t10001\t' "$(inside cat /proc/1/status)"
expect "the image names its health check and its volume" '["CMD","dewar-healthcheck"] {"/data":{}}' \
  "$("${engine[@]}" inspect --format '{{json .Config.Healthcheck.Test}}' "$name") $(
    "${engine[@]}" image inspect --format '{{json .Config.Volumes}}' "$image")"
expect_exit "the health check fails where nothing answers" 1 \
  inside env DEWAR_HEALTH_PORT=6380 dewar-healthcheck
expect "with no limits it does not warn" "warnings: 0" "warnings: $(show_logs | grep -c dram-size)"
expect "and has a worker for each CPU" "threads:$(inside nproc)"$'\r' \
  "$(inside bash -c 'exec 3<>/dev/tcp/127.0.0.1/6379; printf "INFO server\r\nQUIT\r\n" >&3; cat <&3')"
"${engine[@]}" stop "$name" >/dev/null

start --cpus 1 --memory 256m "$image" --requirepass "$password"
expect "with a password it asks for it" NOAUTH "$(cli_without_password ping)"
expect "workers follow the CPU limit" $'threads:1\r' "$(cli info server)"
expect "the warning follows the memory limit" "dram-size 256.00M leaves little of the 256.00M" \
  "$(show_logs)"
expect "Lua has its libraries" '[1]' "$(cli eval 'return cjson.encode({bit.band(3, 1)})' 0)"
write_keys cli

"${engine[@]}" kill --signal KILL "$name" >/dev/null
expect "the container is killed" "exit 137." "exit $("${engine[@]}" wait "$name")."
start "$image" --requirepass "$password"
expect "a new container recovers the pool" pool_start:recovered "$(cli info tiers)"
expect_keys cli

"${engine[@]}" stop "$name" >/dev/null
expect "it stops cleanly" "exit 0." "exit $("${engine[@]}" wait "$name")."

echo "requirepass '$password'" >"$secret/password.conf"
chmod -R a+rX "$secret"
start --read-only --cap-drop ALL --security-opt no-new-privileges --publish 127.0.0.1::9121 \
  --volume "$secret:/etc/dewar/conf.d:ro" "$image" --metrics-port 9121
expect "confined as in the StatefulSet, it finds the pool clean" pool_start:clean "$(cli info tiers)"
expect "it takes its password from the secret" NOAUTH "$(cli_without_password ping)"
expect_exit "it answers the readiness probe" 0 \
  curl --silent --fail --noproxy '*' "http://127.0.0.1:$(published 9121)/ready"
expect_keys cli
"${engine[@]}" stop "$name" >/dev/null
