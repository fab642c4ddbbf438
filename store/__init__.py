"""SQL: the projection of the log, and the work queue."""
