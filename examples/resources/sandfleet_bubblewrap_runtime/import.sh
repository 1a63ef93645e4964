# By name. The next apply fills in the pool, and adopts what the hosts have.
terraform import sandfleet_bubblewrap_runtime.this bubblewrap
