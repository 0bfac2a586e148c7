#!/bin/sh
# A dynamic host volume plugin that believes any size, even a smaller one. A parameter "acts" changes its ways.
set -eu
PATH=@PATH@
if [ "$1" != create ]; then
  echo '{"version": "1.0.0"}'
  exit
fi
folder=$DHV_VOLUMES_DIR/$DHV_VOLUME_ID
bytes=$DHV_CAPACITY_MIN_BYTES
echo "$DHV_VOLUME_NAME $bytes $DHV_PARAMETERS" >>"$DHV_PLUGIN_DIR/../host-plugin.log"
mkdir -p "$folder"
case $DHV_PARAMETERS in
*'"stuck"'*) bytes=67108864 ;;
*'"sizeless"'*) bytes=0 ;;
*'"broken"'*)
  echo '{"error": "the pool is full"}'
  exit 1
  ;;
*'"xfs"'*)
  image=$DHV_PLUGIN_DIR/../$DHV_VOLUME_ID.img
  truncate -s "$bytes" "$image"
  mountpoint -q "$folder" || { mkfs.xfs -q "$image" && mount -o loop "$image" "$folder"; }
  losetup -c "$(findmnt -no SOURCE "$folder")"
  xfs_growfs "$folder" >/dev/null
  ;;
esac
echo "{\"path\": \"$folder\", \"bytes\": $bytes}"
