"""Runs the handlers that users write for a `--watch-kind`. The API that they see is in tenantry/handlers.py.

A change to a watched object triggers work in the queue, as a change to a consent does. The dispatcher hands that work
to host.py, which checks that the namespace is in the scope and passes it to the kind's runner. runner.py reads the
object afresh and calls the handler, on a thread of its own, with a client that cannot leave the namespace (client.py).
What the handler returns or raises decides when it is called again.

Start with host.py. loading.py finds the handlers when the worker starts.
"""
