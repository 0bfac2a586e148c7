# The autoscaler as a Nomad job. It signs in with its workload identity, so there is no token to keep:
#
#   nomad acl policy apply -namespace default -job volgrow-autoscale \
#     volgrow-autoscale deploy/nomad/volgrow-autoscale.policy.hcl
#   nomad job run -var 'flags=["--spec=/etc/volgrow/volumes"]' deploy/nomad/volgrow-autoscale.nomad.hcl
#
# Its client needs volgrow, those volume files, and the raw_exec task driver.

variable "flags" {
  type        = list(string)
  description = "Flags for `volgrow autoscale`: --spec or --no-secrets, and any others such as -A or --budget."
}

variable "target" {
  type        = string
  default     = "nomad"
  description = "nomad for every volume of the job's namespace, or nomad/ID."
}

variable "node" {
  type        = string
  default     = ".*"
  description = "A regular expression for the names of the clients that have volgrow and the volume files."
}

variable "command" {
  type        = string
  default     = "/usr/local/bin/volgrow"
  description = "The path of volgrow on those clients."
}

variable "count" {
  type        = number
  default     = 1
  description = "Several copies may run. Only one of them makes each request."
}

job "volgrow-autoscale" {
  constraint {
    attribute = "${node.unique.name}"
    regexp    = "^(${var.node})$"
  }

  group "autoscale" {
    count = var.count

    network {
      port "metrics" {}
    }

    restart {
      mode = "delay"
    }

    service {
      name     = "volgrow-autoscale"
      provider = "nomad"
      port     = "metrics"

      check {
        type     = "http"
        path     = "/healthz"
        interval = "30s"
        timeout  = "5s"
      }
    }

    task "volgrow" {
      driver = "raw_exec"

      config {
        command = var.command
        args    = concat(["autoscale", var.target, "--http-endpoint=${NOMAD_ADDR_metrics}"], var.flags)
      }

      identity {
        env         = true # as NOMAD_TOKEN
        change_mode = "restart"
      }

      env {
        # The Task API needs no certificate. Its socket is named from the task's folder, since such a path must be short.
        NOMAD_ADDR = "unix://secrets/api.sock"
      }

      resources {
        cpu    = 100
        memory = 256
      }
    }
  }
}
