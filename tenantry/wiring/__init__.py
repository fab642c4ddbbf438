"""Puts the layers together for a command: it opens the cluster, the database and the log, and starts processes.

`asking` chooses which installation answers. `remote` reaches the chart's through the API server. One on this machine
has a `data_folder`, where `run` keeps its SQLite file and the address of its `private_nats`. `installation` says
whose policy a command reasons with. `planning`, `reviewing`, `sources` and `page` each prepare one command or two, and
`services` and `proxy` start the commands that keep running.
"""
