# An XFS volume, which can grow while it is mounted. It needs the package xfsprogs.
type      = "csi"
id        = "logs"
name      = "logs"
plugin_id = "volgrow-loop"

capacity_min = "300MiB"
capacity_max = "100GiB"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

mount_options {
  fs_type     = "xfs"
  mount_flags = ["noatime"]
}
