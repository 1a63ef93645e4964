variable "hosts" {
  description = "Linux machines with sshd and systemd, by name. Without host_key, a host must be in known_hosts."
  type = map(object({
    address  = string
    port     = optional(number)
    host_key = optional(string)
  }))
}

variable "ssh_user" {
  description = "Root, or a user with sudo. Defaults to what ssh would use."
  type        = string
  default     = null
}

variable "ssh_private_key_file" {
  description = "The key to log in with. Defaults to ssh-agent and ~/.ssh."
  type        = string
  default     = null
}

variable "image" {
  description = "The container image that sandboxes run, as \"docker pull\" takes it."
  type        = string
}

variable "allowed_domains" {
  description = "The names that sandboxes may reach over HTTPS."
  type        = list(string)
  default     = ["packages.example.com"]
}

variable "gvisor_version" {
  description = "The gVisor release to install."
  type        = string
  default     = "20261116.0"
}

variable "gvisor_mirror" {
  description = "Where hosts download gVisor, if not from its own release site."
  type        = string
  default     = null
}
