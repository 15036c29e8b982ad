# shellcheck shell=bash
# Sourced by the other scripts: the lists of Debian and Ubuntu packages, and how to get them.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

build_packages=(
  g++ cmake ninja-build pkgconf
  libpmem-dev liburing-dev libxxhash-dev libevent-dev libssl-dev libhiredis-dev liblzf-dev
  libfmt-dev libspdlog-dev libcli11-dev liblua5.1-0-dev lua-cjson-dev lua-bitop-dev
)
test_packages=(
  catch2 openssl redis-tools libyaml-0-2
  python3 python3-redis python3-django python3-django-redis python3-rq
)

say() {
  echo "==> $*" >&2
}

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

as_root() {
  if [ "$(id -u)" -eq 0 ]; then
    "$@"
  else
    command -v sudo >/dev/null || fail "sudo is missing. Run this as root, then try again: $*"
    sudo "$@"
  fi
}

is_installed() {
  dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null | grep -x installed >/dev/null
}

is_available() {
  LC_ALL=C apt-cache policy "$1" 2>/dev/null | grep 'Candidate: [0-9]' >/dev/null
}

update_package_lists() {
  [ -z "${lists_updated-}" ] || return 0
  lists_updated=yes
  # A failure is not fatal, because one broken source does not stop installs from the others.
  as_root apt-get update -qq >&2 || say "apt-get update failed; using the lists that are here"
}

install_packages() {
  if ! command -v apt-get >/dev/null; then
    say "This is not Debian or Ubuntu, so install the equivalents of these yourself: $*"
    return
  fi
  local package missing=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  say "Installing ${missing[*]}"
  update_package_lists
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}" >&2
}

install_build_packages() {
  install_packages "${build_packages[@]}"
  # Debian 13 has no memkind, and there the system's allocator takes its place.
  if ! is_installed libmemkind-dev && is_available libmemkind-dev; then
    install_packages libmemkind-dev
  fi
}

# unpack_tool PROGRAM PACKAGE... puts a program on PATH by unpacking whichever of the packages
# exist. They are not installed, because that would start their services, one of them on Redis's
# port.
unpack_tool() {
  local program=$1 tools=$root/build/tools package
  shift
  [[ $PATH == *"$tools"* ]] || export PATH=$PATH:/usr/sbin:$tools/usr/bin:$tools/usr/sbin
  if command -v "$program" >/dev/null || ! command -v apt-get >/dev/null; then return; fi
  mkdir -p "$tools"
  for package in "$@"; do
    is_available "$package" || continue
    say "Unpacking $package into build/tools"
    if ! (cd "$tools" && apt-get download -qq "$package" 2>/dev/null); then
      update_package_lists
      (cd "$tools" && apt-get download -qq "$package")
    fi
    dpkg -x "$tools/$package"_*.deb "$tools"
    rm "$tools/$package"_*.deb
  done
}

install_test_packages() {
  install_packages "${test_packages[@]}"
  unpack_tool redis-server redis-server redis-tools
  unpack_tool nutcracker nutcracker
  unpack_tool prometheus-redis-exporter prometheus-redis-exporter
  unpack_tool promtool promtool prometheus
  unpack_tool prometheus prometheus
}

# configure FOLDER [cmake options]
configure() {
  local folder=$1
  shift
  cmake -S "$root" -B "$folder" -G Ninja --log-level=WARNING "$@" >&2
}

# build FOLDER [targets]
build() {
  local folder=$1
  shift
  ninja -C "$folder" -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" "$@" >&2
}
