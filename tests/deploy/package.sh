#!/bin/bash
# Installs Dewar both ways that docs/deployment.md gives, and runs it under systemd.
set -euo pipefail
if [ ! -d /opt/staged ] || [ ! -e /run/.containerenv ]; then
  echo "this installs packages and services, so it runs only inside scripts/test-package's container" >&2
  exit 2
fi
# shellcheck source=tests/deploy/expect.sh
source "$(dirname "$0")/expect.sh"

show_logs() {
  cat /tmp/apt.log
  journalctl --no-pager --unit dewar
}

apt() {
  DEBIAN_FRONTEND=noninteractive apt-get -y -qq --no-install-recommends "$@" >/tmp/apt.log 2>&1 ||
    give_up "apt-get $*"
}

unit() {
  systemctl show dewar --value --property "$1"
}

has_restarted() {
  [ "$(unit NRestarts)" = 1 ] && [ "$(unit ActiveState)" = active ]
}

wait_until systemctl is-active multi-user.target

apt install /opt/dewar_*.deb
expect "installing does not start the server" inactive "$(unit ActiveState)"
expect_exit "the unit is valid" 0 systemd-analyze verify /usr/lib/systemd/system/dewar.service
systemctl enable --quiet --now dewar || give_up "the unit does not start"
expect "the unit is active only once clients are served" PONG "$(redis-cli ping)"
expect "the server and its pool belong to dewar" "dewar dewar" \
  "$(stat -c %U "/proc/$(unit MainPID)" /var/lib/dewar/dewar.pool | xargs)"
expect "the unit's confinement is in force" "ro," "$(findmnt --task "$(unit MainPID)" -no VFS-OPTIONS /)"
write_keys redis-cli
expect "CONFIG REWRITE works under the unit's confinement" "OK OK" \
  "$(printf 'CONFIG SET dram-size 32mb\nCONFIG REWRITE\n' | redis-cli | xargs)"

kill -KILL "$(unit MainPID)"
wait_until has_restarted
expect "systemd restarts a killed server, and shows what came back" "1000 keys came back" \
  "$(unit StatusText)"
expect_keys redis-cli

expect "a long recovery cannot time the start out" infinity "$(unit TimeoutStartUSec)"
expect_exit "the unit can be reloaded" 0 systemctl reload dewar

pid=$(unit MainPID)
redis-cli blpop queue 0 >/tmp/popped &
wait_until sh -c 'redis-cli info clients | grep blocked_clients:1'
redis-cli config set maxclients 777 >/dev/null
apt install --reinstall /opt/dewar_*.deb
expect "an upgrade says that it was made in place" "dewar: Upgraded in place" "$(cat /tmp/apt.log)"
expect "by the same process" "process_id:$pid" "$(redis-cli info server)"
expect_exit "which runs the new file" 1 grep deleted <(redis-cli info server)
expect "and keeps its settings" 777 "$(redis-cli config get maxclients)"
redis-cli rpush queue still-connected >/dev/null
wait $!
expect "and its connections" still-connected "$(cat /tmp/popped)"
expect_keys redis-cli
systemctl restart dewar
expect "the configuration file is kept too" 33554432 "$(redis-cli config get dram-size)"

apt remove dewar
expect_exit "removing stops the server" 1 redis-cli ping
expect_exit "and takes the programs" 1 test -e /usr/bin/dewar-server -o -e /usr/bin/dewar
expect_exit "and leaves the configuration" 0 test -s /etc/dewar/dewar.conf
apt purge dewar
expect_exit "purging takes the configuration" 1 test -e /etc/dewar
expect_exit "and leaves the pool" 0 test -s /var/lib/dewar/dewar.pool

userdel dewar
cp -r /opt/staged/usr/local /usr/
useradd --system dewar
install -D -o dewar -m 600 /usr/local/share/dewar/dewar.conf /etc/dewar/dewar.conf
systemctl enable --quiet --now dewar || give_up "the unit does not start from /usr/local"
expect "cmake --install gives a unit that runs" /usr/local/bin/dewar-server \
  "$(redis-cli info server)"
expect_keys redis-cli
systemctl stop dewar
expect "the unit stops cleanly" success "$(unit Result)"
expect_exit "the installed tool finds the pool sound" 0 dewar pool check /var/lib/dewar/dewar.pool
