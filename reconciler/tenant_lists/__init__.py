"""A manager's list of tenants."""
