# volgrow's built-in CSI driver as a Nomad plugin. Its volumes are image files on one client:
#
#   nomad job run -var node=NAME -var data_dir=/opt/nomad/data deploy/nomad/volgrow-loop.nomad.hcl
#
# That client needs volgrow, the tools of each filesystem, and the raw_exec task driver.
# For another client, run the job again with another node and plugin_id.

variable "node" {
  type        = string
  description = "The name of the client that holds the volumes, as `nomad node status` shows it."
}

variable "data_dir" {
  type        = string
  description = "That client's data_dir. At most 42 characters, since the plugin's socket lies below it."
}

variable "plugin_id" {
  type        = string
  default     = "volgrow-loop"
  description = "What volume files name as plugin_id. It is the job's id too."
}

variable "command" {
  type        = string
  default     = "/usr/local/bin/volgrow"
  description = "The path of volgrow on that client."
}

variable "state_dir" {
  type        = string
  default     = "/var/lib/volgrow-nomad"
  description = "Where the images go. Keep it apart from the state of volgrow's host commands."
}

variable "flags" {
  type        = list(string)
  default     = []
  description = "More flags for `volgrow driver`, such as --default-fs=xfs."
}

job "volgrow-loop" {
  id   = var.plugin_id
  name = var.plugin_id
  type = "system"

  # Nomad sends a controller call to any instance of a plugin, and only this one has the images.
  constraint {
    attribute = "${node.unique.name}"
    value     = var.node
  }

  group "plugin" {
    restart {
      mode = "delay"
    }

    task "driver" {
      driver = "raw_exec"

      config {
        command = var.command
        args    = concat(["driver", "--state-dir", var.state_dir], var.flags) # it listens on CSI_ENDPOINT
      }

      csi_plugin {
        id   = var.plugin_id
        type = "monolith"

        # raw_exec mounts nothing into the task, so the driver must be told the client's own paths.
        stage_publish_base_dir = "${var.data_dir}/client/csi/monolith/${var.plugin_id}"
      }

      # Checking a large filesystem takes far more memory than serving does.
      resources {
        cpu    = 100
        memory = 512
      }
    }
  }
}
