variable "name" {
  description = "Name of the pool. A host belongs to one pool."
  type        = string
  nullable    = false

  validation {
    condition     = can(regex("^[a-z0-9][a-z0-9._-]{0,62}$", var.name))
    error_message = "Use up to 63 lower-case letters, digits, dots, underscores and hyphens, starting with a letter or digit."
  }
}

variable "hosts" {
  description = "Linux machines with sshd and systemd, by name. A host without `host_key` must be in known_hosts."
  type = map(object({
    address     = string
    port        = optional(number)
    user        = optional(string)
    host_key    = optional(string)
    instance_id = optional(string)
    labels      = optional(map(string))
    drain       = optional(bool)
  }))
  nullable = false
}

variable "bastion" {
  description = "Jump host through which all hosts are reached."
  type = object({
    address  = string
    port     = optional(number)
    user     = optional(string)
    host_key = optional(string)
  })
  default = null
}

variable "trust_on_first_use" {
  description = "Whether to accept and pin a host key that is neither given nor in known_hosts."
  type        = bool
  default     = false
  nullable    = false
}

variable "rollout" {
  description = "How many hosts change at once, and how many may fail with only a warning."
  type = object({
    batch_percent    = optional(number)
    max_failed_hosts = optional(number)
    drain_timeout    = optional(string)
  })
  default = null
}

variable "downloads" {
  description = "How files reach the hosts. `delivery = \"upload\"` sends everything over SSH, for hosts with no way out."
  type = object({
    delivery        = optional(string)
    proxy           = optional(string)
    ca_certificates = optional(string)
  })
  default  = {}
  nullable = false
}

variable "gvisor" {
  description = "The gVisor release, as in `sandfleet_gvisor_runtime`. A `source` takes the place of `version` and `mirror`."
  type = object({
    version  = optional(string, "20261116.0")
    mirror   = optional(string)
    source   = optional(map(object({ url = optional(string), checksum = optional(string), path = optional(string) })))
    platform = optional(string)
  })
  default  = {}
  nullable = false
}

variable "images" {
  description = "What sandboxes run. Each entry gives a registry `image` or a local `source`, and becomes the profile of that name."
  type = map(object({
    image         = optional(string)
    source        = optional(map(object({ url = optional(string), checksum = optional(string), path = optional(string) })))
    env           = optional(map(string))
    user          = optional(string)
    mounts        = optional(list(object({ source = string, target = string })))
    warm_per_host = optional(number)
    evidence      = optional(bool)
    limits = optional(object({
      cpus         = optional(number, 1)
      memory_mib   = optional(number, 512)
      disk_mib     = optional(number, 1024)
      pids         = optional(number, 256)
      max_lifetime = optional(string, "10m")
    }), {})
  }))
  nullable = false

  validation {
    condition     = length(var.images) > 0
    error_message = "Give at least one image."
  }

  validation {
    condition     = alltrue([for entry in var.images : (entry.image == null) != (entry.source == null)])
    error_message = "Give each entry exactly one of image and source."
  }
}

variable "isolation" {
  description = "What isolates a sandbox: `gvisor`, or `firecracker` on hosts with KVM."
  type        = string
  default     = "gvisor"
  nullable    = false

  validation {
    condition     = contains(["gvisor", "firecracker"], var.isolation)
    error_message = "Choose \"gvisor\" or \"firecracker\"."
  }

  validation {
    condition     = var.isolation != "firecracker" || var.firecracker != null
    error_message = "Firecracker needs a guest kernel: set firecracker.kernel."
  }
}

variable "firecracker" {
  description = "The Firecracker release and its guest kernel, as in `sandfleet_firecracker_runtime`. A `source` takes the place of `version` and `mirror`."
  type = object({
    version = optional(string, "1.16.1")
    mirror  = optional(string)
    source  = optional(map(object({ url = optional(string), checksum = optional(string), path = optional(string) })))
    kernel  = map(object({ url = optional(string), checksum = optional(string), path = optional(string) }))
    initrd  = optional(map(object({ url = optional(string), checksum = optional(string), path = optional(string) })))

    kernel_args  = optional(string)
    boot_timeout = optional(string)
  })
  default = null
}

variable "egress" {
  description = "What sandboxes may reach, as in `sandfleet_egress_policy`. Without it they have no network at all."
  type = object({
    allow = optional(list(object({
      domains      = optional(list(string))
      cidrs        = optional(list(string))
      ports        = optional(list(string))
      protocol     = optional(string)
      address_only = optional(bool)
    })))
    deny = optional(list(object({
      domains  = optional(list(string))
      cidrs    = optional(list(string))
      ports    = optional(list(string))
      protocol = optional(string)
    })))
    mode   = optional(string)
    expect = optional(object({ allowed = optional(list(string)), denied = optional(list(string)) }))
  })
  default = null
}

variable "network" {
  description = "The range between sandboxes and their gateway, and the servers that resolve allowed names."
  type        = object({ subnet = optional(string), dns_servers = optional(list(string)) })
  default     = null
}

variable "reserve" {
  description = "What each host keeps for itself."
  type        = object({ cpus = optional(number), memory_mib = optional(number), disk_mib = optional(number) })
  default     = null
}

variable "access" {
  description = "The group whose members may run sandboxes, and the one whose members may run `terraform plan`. Without them, only root may."
  type        = object({ group = optional(string), read_only_group = optional(string) })
  default     = null
}
