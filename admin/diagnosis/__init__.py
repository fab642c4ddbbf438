"""`explain` says why one namespace is managed or not, and `doctor` finds what is wrong with an installation.

Both read the cluster, the database and the log, any of which may be out of reach. record.py reads the last two at
once, in the worker's pod if need be. sources.py notes each failed read and lets the rest go on, so that an answer says
what it could not check. Nothing here writes or prints.

Start with explain.py, which shows the worker's own decision on what evidence.py gathers, or with the table of checks in
doctor.py. answers.py has the shapes that both return, fixes.py the fix for each reason, and commands.py the commands in
those.
"""
