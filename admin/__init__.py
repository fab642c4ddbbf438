"""What a person runs, as opposed to the services that keep running. cli/ gives each of these its options and output.

They all reason with the worker's own `decide`, so that their answers cannot differ from what a worker does. They return
data and never print, and only handover/ writes to the cluster.

diagnosis/ is `explain` and `doctor`, access/ is `access`, and preview/ is `plan`. handover/ is `adopt`, `release`,
`confine` and `onboard`. audit/ reads the record, and web/ serves it. Each says in its `__init__.py` where to start.
"""
