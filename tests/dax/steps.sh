# shellcheck shell=dash
# Assertions and server controls that the cases share. Each server has a name, from which the paths
# of its socket and its log are made.

pass() {
  echo "ok $*"
}

fail() {
  echo "FAILED $*"
  exit 1
}

# expect WHAT ACTUAL WANTED
expect() {
  [ "$2" = "$3" ] || fail "$1: got '$2', not '$3'"
  pass "$1"
}

# expect_text WHAT TEXT PART
expect_text() {
  case $2 in
    *"$3"*) pass "$1" ;;
    *) fail "$1: '$3' is not in '$2'" ;;
  esac
}

wait_until() {
  for _ in $(seq 1500); do
    if "$@"; then return 0; fi
    sleep 0.3
  done
  fail "gave up waiting for: $*"
}

server_flags() {
  echo "--port 0 --unixsocket /tmp/$1.sock --threads 2 --dram-size 8mb --dir /tmp"
}

has_ended() {
  [ -s "/tmp/$1.exit" ]
}

is_ready_or_ended() {
  grep -q 'Ready to accept' "/tmp/$1.log" || has_ended "$1"
}

# This command starts a server. The image case replaces it, to start one inside the image.
server=dewar-server

# launch NAME [flags]
launch() {
  local name=$1
  shift
  rm -f "/tmp/$name.exit" "/tmp/$name.sock"
  : >"/tmp/$name.log"
  (
    set +e
    # shellcheck disable=SC2046
    $server $(server_flags "$name") "$@"
    echo $? >"/tmp/$name.exit"
  ) >>"/tmp/$name.log" 2>&1 &
  wait_until is_ready_or_ended "$name"
}

start() {
  launch "$@"
  ! has_ended "$1" || fail "$1 did not start"
}

# Prints the exit code and the output of a server that should not start.
refusal() {
  launch refused "$@"
  cat /tmp/refused.exit /tmp/refused.log | tr '\n' ' '
}

ask() {
  local name=$1
  shift
  redis-cli -s "/tmp/$name.sock" "$@"
}

stop() {
  ask "$1" SHUTDOWN
  wait_until has_ended "$1"
  [ "$(cat "/tmp/$1.exit")" = 0 ] || fail "$1 did not stop cleanly"
}

crash() {
  kill -KILL "$(info "$1" process_id)"
  wait_until has_ended "$1"
}

# Suspends a server until the machine is killed, so that its timers do not take the slow emulated
# processor from later cases.
freeze() {
  kill -STOP "$(info "$1" process_id)"
}

# info NAME FIELD... prints the fields' values on one line.
info() {
  local text field
  text=$(ask "$1" INFO server stats tiers | tr -d '\r')
  shift
  for field in "$@"; do
    echo "$text" | sed -n "s/^$field://p"
  done | xargs
}

# keys NAME write|revise|count: see keys.lua.
keys() {
  ask "$1" --eval /keys.lua , "$2"
}

# Writes the keys and syncs them, then replaces some and deletes others, one command at a time. A
# crash that loses those later commands therefore shows as stale values.
fill() {
  keys "$1" write >/dev/null
  sync
  keys "$1" revise | ask "$1" >/dev/null
  expect "$1: takes writes" "$(keys "$1" count)" "$all_there"
}

all_there='missing 0 wrong 0'
