# An ext4 volume in an image file. To grow it, raise capacity_min and apply the file again.
type      = "csi"
id        = "data"
name      = "data"
plugin_id = "volgrow-loop"

capacity_min = "64MiB"
capacity_max = "10GiB"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}
