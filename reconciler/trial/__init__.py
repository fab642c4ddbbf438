"""`plan`, `adopt` and `release`: they need only the API server, and return data for the command to print."""
