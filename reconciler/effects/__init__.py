"""One module for each kind of thing that Tenantry writes to the cluster."""
