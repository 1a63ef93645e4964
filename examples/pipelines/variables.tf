variable "hosts" {
  description = "The machines. A pipeline has no known_hosts, so each needs its key."
  type        = map(object({ address = string, host_key = string, drain = optional(bool) }))
}

variable "image" {
  description = "The image that sandboxes run."
  type        = string
  default     = "registry.example.com/python:3.13-slim"
}

variable "gvisor" {
  description = "The gVisor release, and a mirror in place of upstream's."
  type        = object({ version = optional(string), mirror = optional(string) })
  default     = {}
}

variable "min_sandboxes" {
  description = "How many more sandboxes must fit for the gate to pass."
  type        = number
  default     = 1
}

variable "spare_hosts" {
  description = "How many hosts the gate counts as down."
  type        = number
  default     = 1
}

variable "gate" {
  description = "Whether the plan fails when the fleet is unfit. Only the gate step sets it, so that a bad host never blocks its own repair."
  type        = bool
  default     = false
}
