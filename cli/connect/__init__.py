"""Turns a command's options into open connections: to the database, the log, and for a diagnosis to all at once."""
