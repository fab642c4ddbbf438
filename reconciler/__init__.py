"""Workers: project the log, decide (pure), confirm against the cluster, and apply."""
