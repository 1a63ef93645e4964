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
  description = "How many hosts change at once, how many may fail with only a warning, and how long a node that is taken out waits for its pods."
  type = object({
    batch_percent    = optional(number)
    max_failed_hosts = optional(number)
    drain_timeout    = optional(string)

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

variable "egress" {
  description = "What pods of the RuntimeClass may reach, as in `sandfleet_egress_policy`. Without it they keep the cluster's network, and only its network plugin can filter them. A request's `credential` is a key of `credentials`."
  type = object({
    allow = optional(list(object({
      domains      = optional(list(string))
      domains_file = optional(string)
      cidrs        = optional(list(string))
      cidrs_file   = optional(string)
      ports        = optional(list(string))
      protocol     = optional(string)
      address_only = optional(bool)

      domain      = optional(list(string)), hosts = optional(list(string)), cidr = optional(list(string)), ips = optional(list(string)), domain_file = optional(string)                                                           # misspellings
      cidr_file   = optional(string), port = optional(list(string)), protocols = optional(string), methods = optional(list(string)), paths = optional(list(string))                                                               # misspellings
      host        = optional(list(string)), hostnames = optional(list(string)), names = optional(list(string)), hosts_file = optional(string), ips_file = optional(string), proto = optional(string)                              # misspellings
      cidr_blocks = optional(list(string)), ip = optional(list(string)), addresses = optional(list(string)), networks = optional(list(string)), method = optional(string), path = optional(string), credential = optional(string) # misspellings
    })))
    deny = optional(list(object({
      domains      = optional(list(string))
      domains_file = optional(string)
      cidrs        = optional(list(string))
      cidrs_file   = optional(string)
      ports        = optional(list(string))
      protocol     = optional(string)

      domain      = optional(list(string)), hosts = optional(list(string)), cidr = optional(list(string)), ips = optional(list(string)), domain_file = optional(string)                                                           # misspellings
      cidr_file   = optional(string), port = optional(list(string)), protocols = optional(string), methods = optional(list(string)), paths = optional(list(string))                                                               # misspellings
      host        = optional(list(string)), hostnames = optional(list(string)), names = optional(list(string)), hosts_file = optional(string), ips_file = optional(string), proto = optional(string)                              # misspellings
      cidr_blocks = optional(list(string)), ip = optional(list(string)), addresses = optional(list(string)), networks = optional(list(string)), method = optional(string), path = optional(string), credential = optional(string) # misspellings
    })))
    requests = optional(list(object({
      domains    = list(string)
      methods    = list(string)
      paths      = list(string)
      cidrs      = optional(list(string))
      ports      = optional(list(string))
      credential = optional(string)

      cidr = optional(list(string)), port = optional(list(string)), credentials = optional(string), cidr_blocks = optional(list(string)), ips = optional(list(string)), secret = optional(string), token = optional(string) # misspellings
    })))
    mode = optional(string)
    expect = optional(object({
      allowed = optional(list(string))
      denied  = optional(list(string))

      allow = optional(list(string)), deny = optional(list(string)), blocked = optional(list(string)) # misspellings
    }))

    allowed = optional(any), denied = optional(any), block = optional(any), blocked = optional(any), denylist = optional(any), allowlist = optional(any), rules = optional(any), request = optional(any), expected = optional(object({})) # misspellings
  })
  default = null

  validation {
    condition     = alltrue([for rule in try(coalesce(var.egress.requests), []) : rule.credential == null ? true : contains(keys(var.credentials), rule.credential)])
    error_message = "A request's credential must be a key of credentials, which has: ${join(", ", keys(var.credentials))}."
  }
}

variable "credentials" {
  description = "Secrets that the gateway adds to requests, as in `sandfleet_credential`. Each needs `value_file` or `value_env`."
  type = map(object({
    value_file = optional(string)
    value_env  = optional(string)
    header     = optional(string)
    prefix     = optional(string)
    basic_user = optional(string)
    env        = optional(string)

    value = optional(string), value_wo = optional(string), file = optional(string) # misspellings
  }))
  default  = {}
  nullable = false

  validation {
    condition     = alltrue([for c in var.credentials : can(coalesce(c.value_file, c.value_env, c.value, c.value_wo, c.file))])
    error_message = "Give each credential a value_file or a value_env: a pod cannot bring its own."
  }
}

variable "ingress_cidrs" {
  description = "Ranges that may connect to pods under `egress`, such as that of Agent Sandbox's router. A pod's own node always may."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = var.egress != null || length(var.ingress_cidrs) == 0
    error_message = "ingress_cidrs needs egress. Without that, pods keep the cluster's network: use network_policy.ingress."
  }
}

variable "cluster_domain" {
  description = "The cluster's DNS domain. Names under it resolve where `egress` allows them."
  type        = string
  default     = "cluster.local"
  nullable    = false
}

variable "network" {
  description = "The range between sandboxes and their gateway, the servers that resolve allowed names, and a proxy through which they are reached."
  type = object({
    subnet      = optional(string)
    dns_servers = optional(list(string))
    proxy       = optional(string)
    no_proxy    = optional(list(string))

    cidr = optional(string), dns = optional(list(string)), dns_server = optional(list(string)), nameservers = optional(list(string)) # misspellings
  })
  default = null
}

variable "overhead" {
  description = "What gVisor itself costs for each pod. Kubernetes adds it to the pod's requests and limits."
  type = object({
    cpus       = optional(number, 0.001)
    memory_mib = optional(number, 16)

    cpu = optional(string), memory = optional(string), memory_mb = optional(string) # misspellings
  })
  default  = {}
  nullable = false

  validation {
    condition     = var.overhead.cpus >= 0 && var.overhead.memory_mib >= 0
    error_message = "cpus and memory_mib must be zero or more."
  }
}

variable "network_policy" {
  description = "The `ingress` and `egress` rules of every template, as in a NetworkPolicy. The default allows nothing but `ingress_cidrs`. Only a network plugin that enforces NetworkPolicies obeys them."
  type        = object({ ingress = optional(any, []), egress = optional(any, []) })
  default     = {}
  nullable    = false

  validation {
    condition     = var.egress == null || length(var.network_policy.egress) == 0
    error_message = "Under egress, a pod's traffic leaves from its node, where network_policy.egress would have no effect. Put these rules in egress."
  }
}
