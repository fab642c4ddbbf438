"""The Kubernetes API as raw JSON, on the official client.

`client.Kube` is what the rest of Tenantry calls. It sends through a `transport.Transport`, which holds the identity,
paces itself with `throttle`, and turns each answer into a body or into one of `errors`. Only `official` imports
`kubernetes`, which loads tokens and certificates and carries the calls. Choosing and checking a kubeconfig's entries,
running login plugins and watching are done here, and each module says why. Start with `client`.
"""
