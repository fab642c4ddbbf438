"""One pass over one namespace.

A pass decides from SQL (`from_sql`). If that shows nothing to do, it ends without calling the API server. Otherwise
it reads both sides from the cluster (`from_cluster`), decides again, carries that out (`apply`) and tells the result
(`report`). What it has to remember until the next pass is in `memo`. Start with `reconciler`.
"""
