"""What a person runs, as opposed to the services that keep running. cli/ gives each of these its options and output.

They all reason with the worker's own `decide`, so that their answers cannot differ from what a worker does. They return
data and never print, and only handover/ writes to the cluster.

diagnosis/ is `explain` and `doctor`, preview/ is `plan`, handover/ is `adopt` and `release`, and audit/ reads the
record. Each says in its own `__init__.py` where to start.
"""
