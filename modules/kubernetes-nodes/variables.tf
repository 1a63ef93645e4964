# Terraform drops the keys that an object's type lacks. So the lines marked
# "misspellings" declare the likely slips, and misspellings.tf refuses them.

variable "name" {
  description = "Name of the pool. A host belongs to one pool."
  type        = string
  nullable    = false

  validation {
    condition     = can(regex("^[a-z0-9][a-z0-9._-]{0,62}$", var.name))
    error_message = "Use up to 63 lower-case letters, digits, dots, underscores and hyphens, starting with a letter or digit."
  }
}

variable "nodes" {
  description = "Existing nodes that run containerd, by their names in Kubernetes. A host without `host_key` must be in known_hosts."
  type = map(object({
    address     = string
    port        = optional(number)
    user        = optional(string)
    host_key    = optional(string)
    instance_id = optional(string)

    hostkey = optional(string), ssh_host_key = optional(string) # misspellings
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

    hostkey = optional(string), ssh_host_key = optional(string) # misspellings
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

    batch_size = optional(string), max_failed = optional(string), max_failures = optional(string) # misspellings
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

variable "runtime_class" {
  description = "Name of the RuntimeClass."
  type        = string
  default     = "gvisor"
  nullable    = false

  validation {
    condition     = can(regex("^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$", var.runtime_class))
    error_message = "Use a DNS label: up to 63 lower-case letters, digits and inner hyphens."
  }
}

variable "handler" {
  description = "The runtime's name in containerd."
  type        = string
  default     = "runsc"
  nullable    = false

  validation {
    condition     = can(regex("^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$", var.handler))
    error_message = "Use a DNS label: up to 63 lower-case letters, digits and inner hyphens."
  }
}

variable "namespace" {
  description = "Namespace of the templates and warm pools."
  type        = string
  default     = "default"
  nullable    = false

  validation {
    condition     = can(regex("^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$", var.namespace))
    error_message = "Use a DNS label: up to 63 lower-case letters, digits and inner hyphens."
  }
}

variable "templates" {
  description = "Each entry becomes a SandboxTemplate, and a SandboxWarmPool of `warm` sandboxes, of that name."
  type = map(object({
    image       = string
    command     = optional(list(string))
    env         = optional(map(string), {})
    run_as_user = optional(number, 65532)
    cpus        = optional(number, 1)
    memory_mib  = optional(number, 512)
    disk_mib    = optional(number, 1024)
    warm        = optional(number, 0)

    cpu = optional(string), memory = optional(string), memory_mb = optional(string), disk = optional(string), disk_mb = optional(string), user = optional(string) # misspellings
  }))
  default  = {}
  nullable = false

  validation {
    condition     = alltrue([for name in keys(var.templates) : can(regex("^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$", name))])
    error_message = "Name each template with a DNS label: up to 63 lower-case letters, digits and inner hyphens."
  }

  validation {
    condition     = alltrue([for t in var.templates : t.cpus >= 0.001 && t.memory_mib > 0 && t.disk_mib > 0])
    error_message = "cpus, memory_mib and disk_mib must be above zero."
  }

  validation {
    condition     = alltrue(flatten([for t in var.templates : [for n in [t.warm, t.run_as_user] : n >= 0 && floor(n) == n]]))
    error_message = "warm and run_as_user must be whole numbers, zero or more."
  }
}

variable "network_policy" {
  description = "The `ingress` and `egress` rules of every template, as in a NetworkPolicy. The default allows nothing."
  type        = object({ ingress = optional(any, []), egress = optional(any, []) })
  default     = {}
  nullable    = false
}
