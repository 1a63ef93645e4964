# The pool's name, then each host as NAME=[USER@]ADDRESS[:PORT].
terraform import sandfleet_host_pool.agents 'agents:a=192.0.2.11,b=ops@192.0.2.12:2222,c=192.0.2.13'
