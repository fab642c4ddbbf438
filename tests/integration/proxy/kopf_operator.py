"""A Kopf operator that knows nothing of any scope: it marks each Gadget in the cluster."""

import kopf


@kopf.on.login()
def login(**arguments):
    return kopf.login_with_kubeconfig(**arguments)


@kopf.on.create("tests.example", "gadgets")
def served(**_):
    return "yes"
