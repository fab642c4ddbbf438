"""The `tenantry` command: the only place that wires the parts together."""
