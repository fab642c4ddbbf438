"""The Kubernetes API, as raw JSON.

`client.Kube` is what the rest of Tenantry calls. It sends through a `transport.Transport`, which holds the identity,
paces itself with `throttle`, and turns each answer into a body or into one of `errors`. Start with `client`.
"""
