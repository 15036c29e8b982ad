# shellcheck shell=dash
# cases.sh BOOT CASE,CASE... runs the function CASE_BOOT for each case. After boot 1 the machine is
# killed while its servers run, and boot 2 checks what survived.
set -eu
# shellcheck source=tests/dax/steps.sh
. /steps.sh

# Sets `region` to the number of the NVDIMM that has this many MiB.
find_region() {
  region=$(grep -lx $(($1 << 20)) /sys/bus/nd/devices/region*/size 2>/dev/null | tr -cd 0-9)
  [ -n "$region" ]
}

# Sets `disk` to the device that has this serial number.
find_disk() {
  disk=/dev/$(grep -lx "$1" /sys/block/vd*/serial 2>/dev/null | cut -d/ -f4)
  [ -b "$disk" ]
}

make_namespace() {
  wait_until test -e "/dev/pmem$region"
  ndctl create-namespace -f -e "namespace$region.0" "$@" >/tmp/ndctl.log 2>&1
}

make_file_system() {
  make-ext4 -q -F -b 4096 -O extent,has_journal -E nodiscard "$1" >/tmp/mke2fs.log 2>&1
}

# ---- Device DAX

find_device() {
  wait_until find_region "$1"
  device=/dev/dax$region.0
}

devdax_1() {
  find_device 64
  make_namespace -m devdax -a 2M
  wait_until test -c "$device"
  refuses_a_foreign_device
  explains_a_forbidden_device
  explains_a_renamed_device
  start devdax --pool-path "$device"
  expect "devdax: a blank device becomes a pool" \
    "$(info devdax pool_medium pool_is_pmem pool_survives_power_loss pool_start)" "devdax 1 1 fresh"
  fill devdax
  keeps_a_second_server_off
  freeze devdax
  expect_text "devdax: a paused server keeps its device" "$(refusal --pool-path /dev/second)" \
    "1 dewar-server: pool /dev/second: it is in use by another process, perhaps in another container"
}

devdax_2() {
  find_device 64
  wait_until test -c "$device"
  start devdax --pool-path "$device"
  expect "devdax: recovers after the machine is killed" \
    "$(info devdax pool_is_pmem pool_start pool_recovered_keys)" "1 recovered 584"
  expect "devdax: every key is there" "$(keys devdax count)" "$all_there"
  stop devdax
  start devdax --pool-path "$device"
  expect "devdax: starts clean after a stop" "$(info devdax pool_start)" clean
  # Real poison raises SIGBUS at every load, but emulated poison does not. This setting makes the
  # kernel signal every process that maps the page.
  echo 1 >/proc/sys/vm/memory_failure_early_kill
  survives_poison devdax "$device"
  echo 0 >/proc/sys/vm/memory_failure_early_kill
  distrusts_an_unsafe_shutdown

  # A device forgets emulated poison once it has signalled it. A tmpfs page stays poisoned, so here
  # a start that touched the page again would die again.
  start tmpfs --pool-path /tmp/tmpfs.pool --pool-size 16mb
  fill tmpfs
  survives_poison tmpfs /tmp/tmpfs.pool
}

# QEMU's modules keep no count, so a folder with one is mounted over the module's own. Another over
# the boot id stands for the reboot.
distrusts_an_unsafe_shutdown() {
  local count outcomes=
  mkdir /tmp/nfit
  mount -o bind /tmp/nfit "/sys/bus/nd/devices/$(cut -d, -f1 "/sys/bus/nd/devices/region$region/mapping0")/nfit"
  for count in 7 7 8; do
    echo "$count" >/tmp/nfit/dirty_shutdown
    cat /proc/sys/kernel/random/uuid >/tmp/boot_id
    mount -o bind /tmp/boot_id /proc/sys/kernel/random/boot_id
    start unsafe --pool-path "$device"
    outcomes="$outcomes $(info unsafe pool_start)"
    crash unsafe
    umount /proc/sys/kernel/random/boot_id
  done
  expect "devdax: only an unsafe shutdown empties the pool" "$outcomes" " clean recovered discarded"
  expect_text "devdax: and the log says so" "$(cat /tmp/unsafe.log)" "its device had an unsafe shutdown"
}

refuses_a_foreign_device() {
  local before
  dax-probe fill "$device" 5000000 4096 88
  before=$(dax-probe hash "$device")
  expect_text "devdax: a foreign device is refused" "$(refusal --pool-path "$device")" \
    "1 dewar-server: pool $device: it is not a Dewar pool and is not blank"
  expect "devdax: and is untouched" "$(dax-probe hash "$device")" "$before"
  dax-probe fill "$device" 5000000 4096 0
}

explains_a_forbidden_device() {
  expect_text "devdax: a user who may not open the device is told what to do" \
    "$(su nobody -c "$(which dewar-server) $(server_flags nobody) --pool-path $device" 2>&1)" \
    "user 65534 may not open the device (owner 0, group 0, mode 600): chown it"
}

explains_a_renamed_device() {
  mv "$device" /dev/renamed
  expect_text "devdax: a device under another name is refused" "$(refusal --pool-path /dev/renamed)" \
    "1 dewar-server: pool /dev/renamed: libpmem needs it to be $device too"
  mv /dev/renamed "$device"
}

# A container has its own device node, and file locks are per node, so the lock alone cannot keep a
# second server off.
keeps_a_second_server_off() {
  expect_text "devdax: the lock keeps a second server off" "$(refusal --pool-path "$device")" \
    "1 dewar-server: pool $device: it is in use by another process "
  # shellcheck disable=SC2046
  mknod /dev/second c $(tr : ' ' <"/sys/bus/dax/devices/dax$region.0/dev")
  expect_text "devdax: the heartbeat keeps one off a second node" \
    "$(refusal --pool-path /dev/second)" \
    "1 dewar-server: pool /dev/second: it is in use by another process, perhaps in another container"
  expect "devdax: the first server goes on" "$(keys devdax count)" "$all_there"
}

has_verified_everything() {
  [ "$(info "$1" pool_verified_records)" -ge "$(ask "$1" DBSIZE)" ]
}

# survives_poison NAME POOL, with the server running.
survives_poison() {
  local name=$1 pool=$2 left most
  keys "$name" count >/dev/null
  # The kernel signals the process that does the poisoning too.
  dax-probe poison "$pool" '<value 0400>' || true
  keys "$name" count >/dev/null 2>&1 || true
  wait_until has_ended "$name"
  expect "$name: a poisoned page ends the server with SIGBUS" "$(cat "/tmp/$name.exit")" 135
  expect_text "$name: which says so" "$(cat "/tmp/$name.log")" "is now quarantined"

  start "$name" --pool-path "$pool"
  expect_text "$name: the next start reports the quarantine" "$(cat "/tmp/$name.log")" \
    "bytes of the pool are quarantined"
  left=$(keys "$name" count)
  # shellcheck disable=SC2086
  set -- $left
  # Each key takes at least 1 KiB in any chunk that it uses, which bounds how many the quarantine
  # can cost. The device loses 2 MiB, about a third of the data.
  most=$(($(info "$name" pool_quarantined_bytes) / 1024))
  if [ "$2" -lt 1 ] || [ "$2" -gt "$most" ] || [ "$2" -gt 400 ] || [ "$4" -ne 0 ]; then
    fail "$name: after the quarantine: $left"
  fi
  pass "$name: and serves the other keys ($left)"
  wait_until has_verified_everything "$name"

  # These writes exceed the size of the pool, so they reach every chunk that is not quarantined.
  for _ in $(seq $(($(info "$name" pool_size) / 4000000 + 2))); do
    ask "$name" EVAL "local value = string.rep('x', 50000)
      for i = 1, 80 do redis.call('SET', 'filler:' .. redis.call('INCR', 'fillers'), value) end" 0
  done >/dev/null
  [ "$(info "$name" evicted_keys)" -gt 0 ] || fail "$name: the pool did not fill"
  stop "$name"
  expect "$name: filling the pool leaves the page alone" \
    "$(grep -c SIGBUS "/tmp/$name.log" || true)" 0
}

# ---- fs-DAX

start_on_fsdax() {
  mount -t ext4 -o dax=always "/dev/pmem$region" /mnt/fsdax
  start fsdax --pool-path /mnt/fsdax/dewar.pool --pool-size 32mb
}

fsdax_1() {
  wait_until find_region 96
  make_namespace -m fsdax
  wait_until test -b "/dev/pmem$region"
  make_file_system "/dev/pmem$region"
  start_on_fsdax
  expect "fsdax: a new file is persistent memory" \
    "$(info fsdax pool_medium pool_is_pmem pool_survives_power_loss pool_start)" "fsdax 1 1 fresh"
  fill fsdax
  expect "fsdax: grows while it is served" "$(ask fsdax CONFIG SET pool-size 40mb)" OK
  freeze fsdax
}

fsdax_2() {
  wait_until find_region 96
  wait_until test -b "/dev/pmem$region"
  start_on_fsdax
  expect "fsdax: recovers after the machine is killed" \
    "$(info fsdax pool_is_pmem pool_start pool_recovered_keys)" "1 recovered 584"
  expect "fsdax: every key is there" "$(keys fsdax count)" "$all_there"
  freeze fsdax
}

# ---- The container image's files, user and command. A chroot stands in for the engine.

device_group=4242
image_user=
image_command=

unpack_image() {
  # shellcheck source=/dev/null
  . /image-settings
  modprobe -a virtio_pci virtio_blk
  wait_until find_disk image
  mkdir /image
  mount -t tmpfs -o mode=755 tmpfs /image
  tar -xf "$disk" -C /image
  mount -t proc proc /image/proc
  mount -t sysfs -o ro sysfs /image/sys
  mount -o bind /tmp /image/tmp
  ip link set lo up
}

# Makes a separate device node inside the image, as a container engine's --device does.
give_image_the_device() {
  wait_until test -c "$device"
  # shellcheck disable=SC2046
  mknod -m 660 "/image$device" c $(tr : ' ' <"/sys/bus/dax/devices/dax$region.0/dev")
  chgrp "$device_group" "/image$device"
}

# in_image GROUP COMMAND..., where GROUP is what --group-add would give.
in_image() {
  local group=$1
  shift
  PATH=/usr/local/bin:/usr/bin chroot /image /usr/bin/setpriv --reuid "${image_user%:*}" \
    --regid "${image_user#*:}" --groups "$group" --no-new-privs "$@"
}

start_in_image() {
  server="in_image $device_group $image_command"
  start image --pool-path "$device" --port 6379
  server=dewar-server
}

refusal_in_image() {
  (server="in_image ${image_user#*:} $image_command" && refusal --pool-path "$device")
}

image_1() {
  find_device 80
  make_namespace -m devdax -a 2M
  unpack_image
  expect_text "image: without the device it says what is missing" "$(refusal_in_image)" \
    "1 dewar-server: pool $device: there is no such device (a container needs --device)"
  give_image_the_device
  expect_text "image: without the device's group it says what to add" "$(refusal_in_image)" \
    "user 10001 may not open the device (owner 0, group $device_group, mode 660)"
  expect_text "image: in the engine's own flags" "$(cat /tmp/refused.log)" \
    "--device $device --group-add $device_group"
  start_in_image
  expect "image: a blank device becomes a pool" \
    "$(info image pool_medium pool_is_pmem pool_start)" "devdax 1 fresh"
  expect "image: the server is not root" "$(stat -c %u /tmp/image.sock)" 10001
  expect_text "image: its health check passes" "$(in_image "$device_group" dewar-healthcheck)" +PONG
  fill image
  freeze image
}

image_2() {
  find_device 80
  unpack_image
  give_image_the_device
  start_in_image
  expect "image: recovers after the machine is killed" \
    "$(info image pool_is_pmem pool_start pool_recovered_keys)" "1 recovered 584"
  expect "image: every key is there" "$(keys image count)" "$all_there"
  stop image
  expect_text "image: its dewar tool checks the device" \
    "$(in_image "$device_group" dewar pool check "$device" 2>&1; echo "exit $?")" "exit 0"
}

# ---- An ordinary disk. Killing the machine loses its page cache, as a power cut would.

start_on_disk() {
  start "sync-$1" --pool-path "/mnt/disk/$1.pool" --pool-size 16mb --pool-sync "$1"
}

disk_1() {
  modprobe -a virtio_pci virtio_blk
  wait_until find_disk disk
  make_file_system "$disk"
  mount -t ext4 "$disk" /mnt/disk
  start_on_disk no
  fill sync-no
  freeze sync-no
  # The file system's own writeback waits for 30 seconds, so only the server's syncs can save these.
  start_on_disk everysec
  fill sync-everysec
  sleep 2
  freeze sync-everysec
  # This server is filled last, because a later `sync` would write its pool to the disk and hide a
  # missing msync.
  start_on_disk always
  fill sync-always
  freeze sync-always
}

disk_2() {
  modprobe -a virtio_pci virtio_blk
  wait_until find_disk disk
  mount -t ext4 "$disk" /mnt/disk
  start_on_disk no
  expect "sync-no: starts empty" \
    "$(info sync-no pool_medium pool_start) $(ask sync-no DBSIZE)" "file discarded 0"
  expect_text "sync-no: and says why" "$(cat /tmp/sync-no.log)" \
    "The pool starts empty: the host went down while it was in use with pool-sync no"
  for when in everysec always; do
    start_on_disk "$when"
    expect "sync-$when: recovers after the machine is killed" \
      "$(info "sync-$when" pool_medium pool_start pool_recovered_keys)" "file recovered 584"
    expect "sync-$when: every key is there" "$(keys "sync-$when" count)" "$all_there"
  done
}

# ---- Persistent memory that is online as system RAM

# Counts a server's own pages. The node's total also has freed ones that the kernel keeps at hand.
kib_on_node_1() {
  tr ' ' '\n' <"/proc/$(info "$1" process_id)/numa_maps" |
    awk -F= '$1 == "N1" { pages += $2 } END { print pages * 4 }'
}

kmem_1() {
  wait_until find_region 384
  expect_text "kmem: without such memory the server says so" \
    "$(refusal --pool-path '' --pool-memory kmem --pool-size 32mb)" \
    "no NUMA node has memory without processors"
  make_namespace -m devdax -a 2M
  wait_until test -c "/dev/dax$region.0"
  modprobe kmem
  daxctl reconfigure-device --force -m system-ram "dax$region.0" >/tmp/daxctl.log 2>&1
  for server in server-without-memkind dewar-server; do
    start kmem --pool-path '' --pool-memory kmem --pool-size 32mb
    expect "kmem, $server: the pool is volatile" "$(info kmem pool_medium pool_survives_kill)" "kmem 0"
    keys kmem write >/dev/null
    keys kmem revise | ask kmem >/dev/null
    expect "kmem, $server: takes writes" "$(keys kmem count)" "$all_there"
    expect "kmem, $server: which land on the NVDIMM's node" $(($(kib_on_node_1 kmem) > 5000)) 1
    stop kmem
  done
}

kmem_2() {
  :
}

# shellcheck source=tests/dax/volatile_cases.sh
. /volatile_cases.sh

modprobe -a device_dax dax_pmem nd_pmem nfit crc32c_generic ext4
for name in $(echo "$2" | tr , ' '); do
  "${name}_$1"
done
