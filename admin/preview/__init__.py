"""`plan`: who would gain or lose access if some manifests were applied."""
