"""The simulator: the real watcher and worker over an in-memory API server and log, SQLite and a virtual clock.

Start with `simulation`, which shows a scripted scenario. `network` is where faults strike, `oracle` and `story`
hold the promises, and `random_run` draws a whole run from a seed. docs/testing.md is the manual.
"""
