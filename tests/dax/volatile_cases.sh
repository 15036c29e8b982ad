# shellcheck shell=dash disable=SC2154
# The cases of cases.sh in which something is not to be relied on: a device that forgets, a memory
# limit, and a disk that fails.

# lasts_for_one_boot NAME, with `device` set.
lasts_for_one_boot() {
  start "$1" --pool-path "$device" --pool-size 16mb --pool-sync always
  expect "$1: the pool is not said to survive a power cut" \
    "$(info "$1" pool_medium pool_is_pmem pool_survives_kill pool_survives_power_loss)" "devdax 0 1 0"
  fill "$1"
  expect "$1: grows while it is served" "$(ask "$1" CONFIG SET pool-size 24mb)" OK
  expect_text "$1: but not past its device" "$(ask "$1" CONFIG SET pool-size 1gb)" "the device holds"
  crash "$1"
  # A new container has a node of its own.
  # shellcheck disable=SC2046
  mknod "/dev/$1-again" c $(tr : ' ' <"/sys/bus/dax/devices/${device##*/}/dev")
  start "$1" --pool-path "/dev/$1-again"
  expect "$1: is warm after kill -9, on another node" \
    "$(info "$1" pool_start pool_size) $(keys "$1" count)" "recovered 25165824 $all_there"
  stop "$1"
}

# is_empty_after_a_reboot NAME
is_empty_after_a_reboot() {
  start "$1" --pool-path "$device"
  expect "$1: is empty after a reboot" "$(info "$1" pool_start) $(ask "$1" DBSIZE)" "discarded 0"
  expect_text "$1: and says why" "$(cat "/tmp/$1.log")" "it is from before a reboot"
  stop "$1"
}

# ---- Volatile memory as a DAX device, which is how CXL memory appears

has_cxl_device() {
  device=/dev/$(basename "$(echo /sys/devices/platform/hmem.*/dax*.0)")
  [ -c "$device" ]
}

cxl_1() {
  modprobe dax_hmem
  wait_until has_cxl_device
  lasts_for_one_boot cxl
}

cxl_2() {
  modprobe dax_hmem
  wait_until has_cxl_device
  is_empty_after_a_reboot cxl
}

# ---- virtio-pmem as a DAX device

virtio_1() {
  modprobe -a virtio_pci virtio_pmem
  find_device 48
  make_namespace -m devdax -a 2M
  wait_until test -c "$device"
  lasts_for_one_boot virtio
}

virtio_2() {
  modprobe -a virtio_pci virtio_pmem
  find_device 48
  wait_until test -c "$device"
  is_empty_after_a_reboot virtio
}

# ---- A container's memory limit, and a disk that runs out of room underneath its file system

in_small_cgroup() {
  sh -c 'echo $$ >/sys/fs/cgroup/small/cgroup.procs && exec dewar-server "$@"' - "$@"
}

keeps_to_the_memory_limit() {
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  echo +memory >/sys/fs/cgroup/cgroup.subtree_control
  mkdir /sys/fs/cgroup/small
  echo 64M >/sys/fs/cgroup/small/memory.max
  server=in_small_cgroup
  expect_text "limits: a tmpfs pool over the memory limit is refused" \
    "$(refusal --pool-path /tmp/limited.pool --pool-size 100mb)" \
    "1 dewar-server: pool /tmp/limited.pool: it is on tmpfs, where it needs another 100.00M"
  start limited --pool-path /tmp/limited.pool --pool-size 8mb
  # shellcheck disable=SC2034  # steps.sh starts it
  server=dewar-server
  expect_text "limits: and so is growing one that far" "$(ask limited CONFIG SET pool-size 100mb)" "it is on tmpfs"
  stop limited
}

# The disk is a sparse file on a tmpfs that is then filled, so that writing its pages back fails.
distrusts_a_failed_writeback() {
  mkdir /mnt/thin /mnt/failing
  mount -t tmpfs -o size=24m tmpfs /mnt/thin
  truncate -s 64M /mnt/thin/disk
  modprobe loop
  losetup /dev/loop0 /mnt/thin/disk
  make-ext4 -q -F -b 4096 -O extent,^has_journal /dev/loop0 >/tmp/mke2fs.log 2>&1
  mount -t ext4 /dev/loop0 /mnt/failing
  start failing --pool-path /mnt/failing/dewar.pool --pool-size 16mb
  sync
  cat /dev/zero >/mnt/thin/ballast 2>/dev/null || true
  keys failing write >/dev/null || true
  sync
  wait_until grep -q 'the disk failed to write a page' /tmp/failing.log
  rm /mnt/thin/ballast
  ask failing GET k >/dev/null 2>&1 || true
  wait_until has_ended failing
  expect "limits: a failed writeback stops the server" "$(cat /tmp/failing.exit)" 1
  start failing --pool-path /mnt/failing/dewar.pool
  expect "limits: and the next start is empty" "$(info failing pool_start) $(ask failing DBSIZE)" "discarded 0"
  stop failing
}

limits_1() {
  keeps_to_the_memory_limit
  distrusts_a_failed_writeback
}

limits_2() {
  :
}
