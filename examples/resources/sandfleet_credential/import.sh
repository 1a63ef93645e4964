# Import by name. The next apply fills in the pool, and adopts what matches.
terraform import sandfleet_credential.git git
