"""`tenantry demo`: three cases, played with the real command on real servers."""
