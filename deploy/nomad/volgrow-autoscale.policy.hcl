# The least that `volgrow autoscale nomad` needs. Repeat the namespace block for each namespace that it serves.

namespace "default" {
  capabilities = ["csi-read-volume", "csi-write-volume"]

  # Budgets, and the request that is under way.
  variables {
    path "volgrow/*" {
      capabilities = ["read", "write"]
    }
  }
}

# How full each filesystem is.
node {
  policy = "read"
}

plugin {
  policy = "read"
}
