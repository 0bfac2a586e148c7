#!/bin/sh
# Runs first in the test node's new mount, PID, UTS and IPC namespaces, and keeps them alive.
# It hides or write-protects everything that containerd and the kubelet would change on the machine.
set -eu
name=$1 folder=$2
[ "$PPID" = 1 ] && [ -n "$VOLGROW_TEST_SCRATCH" ] || { echo "not in namespaces of its own"; exit 1; }

printf %s "$name" > /proc/sys/kernel/hostname
for private in /run /var/lib /var/log; do
    mount -t tmpfs tmpfs $private
done
mkdir /var/lib/kubelet
mount --bind "$folder/kubelet" /var/lib/kubelet

# With "bind", a remount affects only this namespace.
mount --bind /proc/sys /proc/sys
for shared in /proc/sys $(findmnt --submounts --raw --noheadings --output TARGET /sys); do
    mount -o remount,bind,ro "$shared"
done

# The kubelet exits unless it reads these values, so it reads them from plain files.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" > "$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done

mount --make-rshared /
echo ready
exec sleep infinity
