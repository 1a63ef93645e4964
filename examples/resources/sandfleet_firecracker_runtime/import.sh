# By name. The next apply fills in the pool, and adopts what the hosts have.
terraform import sandfleet_firecracker_runtime.this firecracker
