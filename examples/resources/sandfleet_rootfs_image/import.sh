# By name. The next apply fills in the pool, and adopts the hosts' image if it matches.
terraform import sandfleet_rootfs_image.python python
