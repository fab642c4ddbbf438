"""What Tenantry is measured beside. None of them keeps a log or state, confirms, revokes or repairs drift."""
