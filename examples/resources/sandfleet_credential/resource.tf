variable "git_token" {
  type      = string
  ephemeral = true
  default   = "replace-this-token"
}

resource "sandfleet_credential" "git" {
  pool             = sandfleet_host_pool.agents.ref
  name             = "git"
  value_wo         = var.git_token
  value_wo_version = 1 # raise it with each new token
  basic_user       = "agent"
}

# No value: each sandbox brings one, with `sandfleet create --credential model=FILE`.
resource "sandfleet_credential" "model" {
  pool   = sandfleet_host_pool.agents.ref
  name   = "model"
  header = "X-Api-Key"
  env    = "MODEL_API_KEY" # holds a placeholder
}

resource "sandfleet_egress_policy" "agent" {
  pool = sandfleet_host_pool.agents.ref
  name = "agent"

  requests = [
    { domains = ["git.example.com"], methods = ["GET", "POST"], paths = ["/team/repo.git/**"], credential = sandfleet_credential.git.ref },
    { domains = ["model.example.com"], methods = ["POST"], paths = ["/v1/messages"], credential = sandfleet_credential.model.ref },
  ]

  expect = {
    allowed = ["POST https://git.example.com/team/repo.git/git-receive-pack"]
    denied  = ["POST https://git.example.com/stranger/repo.git/git-receive-pack"]
  }
}
