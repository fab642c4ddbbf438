"""Turns a command's options into open connections: to the cluster, the database and the log."""
