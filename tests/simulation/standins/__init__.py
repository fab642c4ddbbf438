"""In-memory stand-ins for the API server and NATS. They know nothing of faults.

`objects` stores, `api_server` speaks the API's paths and codes, and `authorizer` judges RBAC. `log` is the stream.
tests/integration/contract runs one suite against these and the real servers: add to it whatever you add here.
"""
