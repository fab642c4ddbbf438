"""Watchers: list and watch the namespaces in scope, and publish what changed."""
