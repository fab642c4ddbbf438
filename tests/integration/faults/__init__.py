"""The log, the database and the workers under faults."""
