"""SQL, on SQLite or PostgreSQL: the projection of the log, and the work queue.

Events are applied in the same transaction that moves their partition's cursor and queues the work that they cause,
so each counts exactly once, whoever dies when. All of it can be built again from the log.

Start with `database.Database`, which runs each transaction under a deadline; `errors` says what its failures mean.
`tables` has the schema, and `schema` checks and migrates it. `projection` applies events, `batches` sets aside one
that the database rejects, and `replay` rebuilds everything. Workers use `queue`, `membership` and `records`, and
commands use `queries` and `survey`.
"""
