# shellcheck shell=bash
# Assertions that the tests in this folder share. Each test defines show_logs, which is called when
# an assertion fails.

give_up() {
  show_logs >&2 || true
  echo "FAILED $*" >&2
  exit 1
}

# expect WHAT PART FOUND passes if FOUND contains PART. WHAT describes the check.
expect() {
  [[ $3 == *"$2"* ]] || give_up "$1: wanted '$2', found '$3'"
  echo "ok $1"
}

# expect_exit WHAT STATUS COMMAND...
expect_exit() {
  local status=0 output
  output=$("${@:3}" 2>&1) || status=$?
  expect "$1" "exit $2:" "exit $status: $output"
}

wait_until() {
  for _ in $(seq 600); do
    if "$@" >/dev/null 2>&1; then return 0; fi
    sleep 0.3
  done
  give_up "gave up waiting for: $*"
}

# These two take the command that reaches the server, such as redis-cli.
write_keys() {
  expect "keys are written" "1000 OK" \
    "$(seq 1000 | sed 's/.*/SET key:& value:&/' | "$@" | uniq -c | xargs)"
}

expect_keys() {
  expect "every value is there" "$(seq 1000 | sed 's/^/value:/' | cksum)" \
    "$(seq 1000 | sed 's/^/GET key:/' | "$@" | cksum)"
}
