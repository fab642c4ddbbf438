"""Runs the handlers that users write. The API that they see is in tenantry/handlers.py.

A change to a watched object triggers work in the queue, for itself and for its owner, as a change to a consent does.
The dispatcher hands that work to `host`, which checks that the namespace is in the scope and passes it to the kind's
`runner`. That reads the object afresh, on a thread of its own, and makes a `visit`: it asks the `watches` functions
whom to wake, and calls the handler with a `client` that cannot leave the namespace. A visit that finds every owned
object as the handler left it calls nothing, which is why a handler's own writes cause no loop.

Start with `visit`. `loading` finds the handlers when the worker starts, and `duties` sorts them by kind.
"""
