"""The proxy's real lists, watches and gate in virtual time, between a small cluster and clients like client-go's.

The worker's stand-in for the API server keeps no past states and delivers every watch in step. A merge goes wrong
where watches lag behind each other, so `cluster` has those. `python -m tests.simulation.proxy` runs many seeds.
"""
