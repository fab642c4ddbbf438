"""Turns a command's options into open connections: to the cluster, the database and the log.

With no --database-url or --nats-url, a command looks in the installation's folder on this machine (data_folder.py),
where `run` keeps its SQLite file and the address of the NATS that it started (private_nats.py). Start with database.py
and log.py. sources.py opens all three for the commands that must answer even when one is out of reach.
"""
