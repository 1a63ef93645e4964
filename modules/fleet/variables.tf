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

    hostkey = optional(string), ssh_host_key = optional(string), label = optional(map(string)), drained = optional(bool) # misspellings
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
    selector = optional(map(string))

    labels = optional(map(string)), selectors = optional(map(string)) # misspellings
  })
  default  = {}
  nullable = false
}

variable "images" {
  description = <<-EOT
    What sandboxes run. Each entry gives a registry `image` or a local `source`, and becomes the profile of that name.
    `egress_policy` is a key of `egress_policies`, or `"none"`, and defaults to `egress`. `setup.egress_policy` is such a key too. `isolation` defaults to the variable of that name.
    The rest is as in `sandfleet_rootfs_image` and `sandfleet_sandbox_profile`. Entries with the same image share its files on a host.
  EOT
  type = map(object({
    image            = optional(string)
    source           = optional(map(object({ url = optional(string), checksum = optional(string), path = optional(string) })))
    plain_http       = optional(bool)
    max_unpacked_mib = optional(number)
    max_entries      = optional(number)
    files = optional(map(object({
      content = optional(string)
      source  = optional(string)
      mode    = optional(string)
      uid     = optional(number)
      gid     = optional(number)

      permissions = optional(string), owner = optional(string) # misspellings
    })))
    isolation       = optional(string)
    egress_policy   = optional(string)
    selector        = optional(map(string))
    env             = optional(map(string))
    user            = optional(string)
    allow_root      = optional(bool)
    mounts          = optional(list(object({ source = string, target = string })))
    warm_per_host   = optional(number)
    evidence        = optional(bool)
    evidence_inside = optional(bool)
    reserve         = optional(object({ cpus = number }))
    service = optional(object({
      command       = list(string)
      ready_port    = number
      ready_timeout = optional(string)
      from_memory   = optional(bool)
    }))
    setup = optional(object({
      run           = list(string)
      egress_policy = optional(string)
      user          = optional(string)

      policy = optional(string), egress = optional(string) # misspellings
    }))
    idle = optional(object({
      pause_after = optional(string)
      keep_paused = optional(string)

      pause = optional(string), timeout = optional(string), keep = optional(string) # misspellings
    }))
    limits = optional(object({
      cpus         = optional(number, 1)
      memory_mib   = optional(number, 512)
      disk_mib     = optional(number, 1024)
      pids         = optional(number, 256)
      max_lifetime = optional(string, "10m")

      cpu   = optional(string), memory = optional(string), memory_mb = optional(string), memory_gib = optional(string), disk = optional(string), disk_mb = optional(string), disk_gib = optional(string)                 # misspellings
      pid   = optional(string), max_pids = optional(string), lifetime = optional(string), timeout = optional(string)                                                                                                     # misspellings
      cores = optional(string), vcpus = optional(string), mem = optional(string), ram = optional(string), memory_gb = optional(string), disk_gb = optional(string), processes = optional(string), ttl = optional(string) # misspellings
    }), {})

    limit = optional(object({})), resources = optional(object({})), policy = optional(string), egress = optional(string), runtime = optional(string), labels = optional(map(string)), selectors = optional(map(string)), warm = optional(string) # misspellings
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

  validation {
    condition     = alltrue([for entry in var.images : contains(["gvisor", "firecracker", "bubblewrap"], coalesce(entry.isolation, "gvisor"))])
    error_message = "An entry's isolation is \"gvisor\", \"firecracker\" or \"bubblewrap\"."
  }

  validation {
    condition     = var.firecracker != null || alltrue([for entry in var.images : entry.isolation != "firecracker"])
    error_message = "Firecracker needs a guest kernel: set firecracker.kernel to Debian's kernel package."
  }

  validation {
    condition     = var.bubblewrap != null || var.isolation == "bubblewrap" || alltrue([for entry in var.images : entry.isolation != "bubblewrap"])
    error_message = "bubblewrap shares the host's kernel with every other profile there. To accept that, set bubblewrap = {}, or give it a selector."
  }

  validation {
    condition     = alltrue([for entry in var.images : entry.egress_policy == null ? true : contains(concat(keys(var.egress_policies), ["none"]), entry.egress_policy)])
    error_message = "An entry's egress_policy must be \"none\" or a key of egress_policies, which has: ${join(", ", keys(var.egress_policies))}."
  }

  validation {
    condition     = alltrue(flatten([for entry in var.images : [for name in compact(entry.setup[*].egress_policy) : contains(keys(var.egress_policies), name)]]))
    error_message = "An entry's setup.egress_policy must be a key of egress_policies, which has: ${join(", ", keys(var.egress_policies))}."
  }
}

variable "isolation" {
  description = "What isolates a sandbox, unless its entry of `images` says otherwise: `gvisor`, `firecracker` on hosts with KVM, or `bubblewrap`, which shares the host's kernel and is for trusted code only."
  type        = string
  default     = "gvisor"
  nullable    = false

  validation {
    condition     = contains(["gvisor", "firecracker", "bubblewrap"], var.isolation)
    error_message = "Choose \"gvisor\", \"firecracker\" or \"bubblewrap\"."
  }

  validation {
    condition     = var.isolation != "firecracker" || var.firecracker != null
    error_message = "Firecracker needs a guest kernel: set firecracker.kernel to Debian's kernel package."
  }
}

variable "firecracker" {
  description = "The Firecracker release and its guest kernel, as in `sandfleet_firecracker_runtime`. A `source` takes the place of `version` and `mirror`. With a `selector`, only those hosts need KVM and get its profiles."
  type = object({
    version = optional(string, "1.16.1")
    mirror  = optional(string)
    source  = optional(map(object({ url = optional(string), checksum = optional(string), path = optional(string) })))
    kernel  = map(object({ url = optional(string), checksum = optional(string), path = optional(string) }))
    initrd  = optional(map(object({ url = optional(string), checksum = optional(string), path = optional(string) })))

    kernel_args  = optional(string)
    boot_timeout = optional(string)
    selector     = optional(map(string))

    labels = optional(map(string)), selectors = optional(map(string)) # misspellings
  })
  default = null
}

variable "bubblewrap" {
  description = "As in `sandfleet_bubblewrap_runtime`. It is installed only where `isolation` names it. For an entry of `images` to name it, this must be set, if only to `{}`. With a `selector`, only those hosts get it and its profiles."
  type = object({
    source           = optional(map(object({ url = optional(string), checksum = optional(string), path = optional(string) })))
    allow_syscalls   = optional(set(string))
    apparmor_profile = optional(string)
    selinux          = optional(object({ process_label = string, file_label = string }))
    selector         = optional(map(string))

    apparmor = optional(string), selinux_label = optional(string), labels = optional(map(string)), selectors = optional(map(string)) # misspellings
  })
  default = null
}

variable "egress" {
  description = "What sandboxes may reach, as in `sandfleet_egress_policy`. Without it they have no network at all. A request's `credential` is a key of `credentials`."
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

variable "egress_policies" {
  description = "More policies like `egress`, by the name that an entry of `images` gives as its `egress_policy`."
  type = map(object({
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

    allowed = optional(list(object({}))), denied = optional(list(object({}))), block = optional(list(object({}))), blocked = optional(list(object({}))), denylist = optional(list(object({}))), allowlist = optional(list(object({}))), rules = optional(list(object({}))), request = optional(list(object({}))), expected = optional(object({})) # misspellings
  }))
  default  = {}
  nullable = false

  validation {
    condition     = !contains(keys(var.egress_policies), "none") && (var.egress == null || !contains(keys(var.egress_policies), var.name))
    error_message = "Choose another key: \"none\" means no network, and the policy in egress has the fleet's name."
  }

  validation {
    condition = alltrue(flatten([
      for policy in var.egress_policies : [for rule in try(coalesce(policy.requests), []) : rule.credential == null ? true : contains(keys(var.credentials), rule.credential)]
    ]))
    error_message = "A request's credential must be a key of credentials, which has: ${join(", ", keys(var.credentials))}."
  }
}

variable "credentials" {
  description = "Secrets that the gateway adds to requests, as in `sandfleet_credential`. With neither `value_file` nor `value_env`, each sandbox brings its own."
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
}

variable "tenants" {
  description = "The teams that share the fleet, as in `sandfleet_tenant`. `profiles` are keys of `images`."
  type = map(object({
    profiles       = list(string)
    group          = optional(string)
    api_key_sha256 = optional(list(string))
    public_ports   = optional(bool)
    selector       = optional(map(string))
    quota_per_host = optional(object({
      sandboxes    = optional(number)
      cpus         = optional(number)
      memory_mib   = optional(number)
      disk_mib     = optional(number)
      snapshot_mib = optional(number)

      sandbox = optional(string), max_sandboxes = optional(string), cpu = optional(string), memory = optional(string), memory_mb = optional(string), memory_gib = optional(string) # misspellings
      disk    = optional(string), disk_mb = optional(string), disk_gib = optional(string), snapshot = optional(string), snapshot_mb = optional(string)                             # misspellings
      cores   = optional(string), vcpus = optional(string), mem = optional(string), ram = optional(string), memory_gb = optional(string), disk_gb = optional(string)               # misspellings
    }))

    quota = optional(object({})), quotas = optional(object({})), groups = optional(list(string)), api_keys = optional(list(string)), labels = optional(map(string)), selectors = optional(map(string)) # misspellings
  }))
  default  = {}
  nullable = false

  validation {
    condition     = alltrue(flatten([for tenant in var.tenants : [for profile in tenant.profiles : contains(keys(var.images), profile)]]))
    error_message = "A tenant's profiles must be keys of images, which has: ${join(", ", keys(var.images))}."
  }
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

variable "reserve" {
  description = "What each host keeps for itself."
  type = object({
    cpus       = optional(number)
    memory_mib = optional(number)
    disk_mib   = optional(number)

    cpu = optional(string), memory = optional(string), memory_mb = optional(string), memory_gib = optional(string), disk = optional(string), disk_mb = optional(string), disk_gib = optional(string) # misspellings
  })
  default = null
}

variable "access" {
  description = "The group whose members may run sandboxes, and the one whose members may run `terraform plan`. Without them, only root and tenants may."
  type = object({
    group           = optional(string)
    read_only_group = optional(string)

    groups = optional(string), readonly_group = optional(string) # misspellings
  })
  default = null
}

variable "timeouts" {
  description = "How long each resource's rollout may take."
  type        = object({ create = optional(string), update = optional(string), delete = optional(string), read = optional(string) })
  default     = null
}

variable "api" {
  description = "Turns on the API that E2B's SDKs use, as in `sandfleet_api`. The keys in `api_key_sha256` belong to a tenant named `api`, which has every profile; other teams' keys go in `tenants`. `default_profile` is a key of `images`."
  type = object({
    domain           = string
    api_key_sha256   = optional(list(string))
    port             = optional(number)
    listen_address   = optional(string)
    host_addresses   = optional(map(string))
    default_profile  = optional(string)
    certificate      = optional(string)
    private_key_file = optional(string)

    address = optional(string), listen = optional(string) # misspellings
  })
  default = null

  validation {
    condition     = var.api == null || try(var.api.api_key_sha256, null) != null || anytrue([for tenant in var.tenants : tenant.api_key_sha256 != null])
    error_message = "Nobody could call the API: set api_key_sha256 here or for a tenant. `sandfleet key` prints a key and its digest."
  }

  validation {
    condition     = try(var.api.api_key_sha256, null) == null || !contains(keys(var.tenants), "api")
    error_message = "api.api_key_sha256 makes a tenant named \"api\", and tenants has one too: rename that one."
  }

  validation {
    condition     = try(var.api.default_profile == null ? true : contains(keys(var.images), var.api.default_profile), true)
    error_message = "default_profile must be a key of images, which has: ${join(", ", keys(var.images))}."
  }
}
