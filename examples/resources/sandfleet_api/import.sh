# Import by name. The next apply fills in the pool, and keeps the hosts' keys.
terraform import sandfleet_api.this api
