terraform import sandfleet_tenant.search search
