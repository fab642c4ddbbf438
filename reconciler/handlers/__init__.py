"""Runs the handlers that users write."""
