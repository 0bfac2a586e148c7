#!/busybox sh
# The test guest's first process. It builds a root in memory from the host's folders, and hands over to the agent.
set -eu

attach() { # a 9p tag, and where it goes
    mkdir -p "$2"
    mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose "$1" "$2"
}

/busybox mkdir /proc /new
/busybox mount -t proc proc /proc
. /settings
for module in $MODULES; do insmod "/$module"; done

mount -t tmpfs -o mode=755 root /new
cd /new
mkdir -p dev proc sys run tmp usr root mnt var/tmp var/lib .guest/upper .guest/work
chmod 1777 tmp var/tmp
ln -s usr/bin usr/sbin usr/lib usr/lib64 .
ln -s /run var/run
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t tmpfs run run
mount -t devtmpfs dev dev
mkdir dev/pts dev/shm run/lock
mount -t devpts devpts dev/pts
mknod dev/btrfs-control c 10 234
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin

attach tools .guest/tools
attach usr .guest/usr
mount -t overlay -o lowerdir=.guest/tools/usr:.guest/usr,upperdir=.guest/upper,workdir=.guest/work usr usr
cp -dR .guest/tools/etc etc
cp /passwd /group etc
ln -s /proc/self/mounts etc/mtab
ln -s mawk usr/bin/awk.new && mv usr/bin/awk.new usr/bin/awk # Debian's link goes through /etc/alternatives
eval "set -- $SHARES"
while [ $# -gt 0 ]; do attach "share$#" ".$1"; shift; done

printf '#!/bin/sh\necho b > /proc/sysrq-trigger\n' > usr/sbin/power-cut
chmod +x usr/sbin/power-cut

# A shell stays as the first process, to reap orphans.
exec switch_root /new /bin/sh -ec '
    export PATH="${1%/*}:/usr/sbin:/usr/bin" HOME=/root LANG=C.UTF-8
    modprobe -a virtio_rng virtio_blk virtio_scsi sd_mod dm_mod loop
    /usr/lib/systemd/systemd-udevd --daemon
    udevadm trigger --action=add --subsystem-match=block
    udevadm settle
    "$1" -P "$2"
    exit' init "$PYTHON" "$AGENT"
