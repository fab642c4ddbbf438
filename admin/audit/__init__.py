"""The record, for a person: events.py reads the log, and history.py turns outcomes into periods of time."""
