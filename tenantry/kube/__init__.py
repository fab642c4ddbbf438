"""The Kubernetes API, as raw JSON."""
