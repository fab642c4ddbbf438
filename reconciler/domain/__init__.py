"""The pure core: who should have access to one namespace, and what has to change for that.

    Situation ──decide──▶ Decision ──diff──▶ Changes
                             └──outcomes──▶ events for the log

A `situation.Situation` is all that bears on the namespace, taken from SQL or read from the cluster. `decide` runs each
consent through `prechecks`, `allow_rules` and `agreement`, gives a deadline to access that is to end (`endings`), and
settles `labels` between managers. `held` says what a manager has already. Nothing here calls a server or reads a
clock. Start with `decide`.
"""
