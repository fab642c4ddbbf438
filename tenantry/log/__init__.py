"""The event log and the liveness bucket, on NATS JetStream."""
