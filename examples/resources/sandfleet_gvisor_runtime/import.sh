# By name, which is "gvisor" unless the resource sets one.
terraform import sandfleet_gvisor_runtime.this gvisor
