# shellcheck shell=bash
# Sourced after common.sh by the scripts that use containers.
#
# They use Docker, or Podman if no Docker engine answers. With --no-registry, as root, they make the
# base images from Debian's packages with mmdebstrap, and run Podman in a way that also works inside
# a container or a small virtual machine.

engine=(docker)
build_flags=()
no_registry=

# choose_podman ARGUMENT selects Podman. Pass the script's first argument: if it is --no-registry,
# this sets no_registry.
choose_podman() {
  install_packages podman
  engine=(podman)
  build_flags=(--format docker)
  [ "$1" = --no-registry ] || return 0
  no_registry=yes
  install_packages runc mmdebstrap catatonit iptables iproute2
  export CONTAINERS_CONF=${root:?}/tests/deploy/containers.conf DISABLE_HC_SYSTEMD=true
  # A separate image store keeps the locally made base images from replacing the published ones.
  engine+=(--root "$root/build-image/store" --network-config-dir "$root/build-image/networks")
  build_flags+=(--pull=never --isolation chroot)
}

# choose_engine ARGUMENT is like choose_podman, but uses Docker if its engine answers.
choose_engine() {
  if [ "$1" = --no-registry ] || ! docker info >/dev/null 2>&1; then choose_podman "$1"; fi
}

# debian_image SUITE prints the name of that release's base image.
debian_image() {
  local name=docker.io/library/debian:$1-slim
  if [ -n "$no_registry" ] && ! "${engine[@]}" image exists "$name"; then
    say "Making $name"
    mmdebstrap --quiet --variant=minbase "$1" - | "${engine[@]}" import --quiet - "$name" >&2 || {
      "${engine[@]}" rmi --force "$name" >/dev/null 2>&1
      fail "cannot make $name"
    }
  fi
  echo "$name"
}

# build_image NAME DOCKERFILE CONTEXT [flags]
build_image() {
  debian_image bookworm >/dev/null
  say "Building $1"
  "${engine[@]}" build --network host "${build_flags[@]}" "${@:4}" -t "$1" -f "$2" "$3" >&2
}

# build_dewar_image NAME [flags]
build_dewar_image() {
  build_image "$1" "$root/docker/Dockerfile" "$root" "${@:2}"
}
