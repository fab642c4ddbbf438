"""The commands, a file for each family. cli/main.py registers them.

A command is a function whose parameters are its options and whose docstring is its help. It checks its values first,
and imports what it needs only then, which keeps `--help` and a usage error quick. Start with listing.py.
"""
