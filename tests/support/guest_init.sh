#!/busybox sh
# The test guest's first process. It builds a root in memory from the host's folders, and hands over to the agent.
# Given root=, it builds that on the disk, and systemd starts the agent once it has been through /etc/fstab.
set -eu

attach() { # a 9p tag, and where it goes
    mkdir -p "$2"
    mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose "$1" "$2"
}

/busybox mkdir /proc /new
/busybox mount -t proc proc /proc
. /settings
for module in $MODULES; do insmod "/$module"; done

root=$(sed -n 's/.* root=\([^ ]*\).*/\1/p' /proc/cmdline)
if [ "$root" ]; then
    mkdir -p /dev
    mount -t devtmpfs dev /dev
    mount -t ext4 "$(findfs "$root")" /new
    umount -l /dev
else
    mount -t tmpfs -o mode=755 root /new
fi
cd /new
mkdir -p dev proc sys run tmp usr root mnt etc var/tmp var/lib .guest
mount -t tmpfs guest .guest
mount -t tmpfs tmp tmp
mkdir .guest/upper .guest/work
chmod 1777 var/tmp
ln -sfn usr/bin usr/sbin usr/lib usr/lib64 .
ln -sfn /run var/run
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
cp -dRf .guest/tools/etc .
cp /passwd /group etc
ln -sf /proc/self/mounts etc/mtab
ln -s mawk usr/bin/awk.new && mv usr/bin/awk.new usr/bin/awk # Debian's link goes through /etc/alternatives
eval "set -- $SHARES"
while [ $# -gt 0 ]; do attach "share$#" ".$1"; shift; done

printf '#!/bin/sh\necho b > /proc/sysrq-trigger\n' > usr/sbin/power-cut
chmod +x usr/sbin/power-cut

if [ "$root" ]; then
    mkdir -p run/systemd/system
    cat > run/systemd/system/agent.service <<UNIT
[Unit]
DefaultDependencies=no
Wants=systemd-udevd.service systemd-udev-trigger.service local-fs.target swap.target
After=local-fs.target swap.target
AllowIsolate=yes
FailureAction=poweroff-immediate
[Service]
Environment=PATH=${PYTHON%/*}:/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8
ExecStart=$PYTHON -P $AGENT
UNIT
    exec switch_root /new /usr/lib/systemd/systemd --unit=agent.service
fi

# A shell stays as the first process, to reap orphans.
exec switch_root /new /bin/sh -ec '
    export PATH="${1%/*}:/usr/sbin:/usr/bin" HOME=/root LANG=C.UTF-8
    modprobe -a virtio_rng virtio_blk virtio_scsi sd_mod dm_mod loop
    /usr/lib/systemd/systemd-udevd --daemon
    udevadm trigger --action=add --subsystem-match=block
    udevadm settle
    "$1" -P "$2"
    exit' init "$PYTHON" "$AGENT"
