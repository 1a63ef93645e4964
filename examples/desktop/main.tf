terraform {
  required_providers {
    sandfleet = { source = "sandfleet/sandfleet" }
  }
}

variable "pool" {
  description = "The ref of a sandfleet_host_pool."
  type        = any
}

variable "runtime" {
  description = "The ref of a gVisor or Firecracker runtime."
  type        = string
}

variable "image" {
  description = "The ref of the image that this folder's Dockerfile builds."
  type        = string
}

resource "sandfleet_sandbox_profile" "desktop" {
  pool    = var.pool
  name    = "desktop"
  runtime = var.runtime
  image   = var.image
  limits  = { memory_mib = 1024, max_lifetime = "8h" }
  env     = { DISPLAY = ":0", SHELL = "/bin/bash" }

  # VNC needs no password here: only the sandbox's owner can reach its ports.
  service = {
    ready_port = 5900
    command = ["sh", "-c", <<-END
      xinit /bin/sh -c 'xterm -geometry 100x30+0+0 & exec jwm' \
        -- /usr/bin/Xtigervnc :0 -geometry 1024x768 -localhost -SecurityTypes None
    END
    ]
  }
}
