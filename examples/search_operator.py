"""An example operator for OpenSearchCluster. It keeps a Service and a status. It does not run OpenSearch.

    tenantry run --watch-namespace ns1,ns2 --handlers examples/search_operator.py
    kubectl apply -n ns1 -f examples/search_operator.yaml

Do not run it beside the real OpenSearch operator: both would want the same Service and status.
"""

from tenantry import Client, Resource, RunAgain, handler

SERVICE = "v1/Service"


@handler("opensearch.opster.io/v1/OpenSearchCluster", timeout=30)
async def reconcile(cluster: Resource, client: Client) -> RunAgain | None:
    if cluster.deleted or cluster.deleting:
        return None  # Kubernetes deletes the Service along with its owner.

    general = cluster.spec.get("general") or {}
    name = general.get("serviceName") or cluster.name
    await client.apply(
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": name},
            "spec": {
                "selector": {"opster.io/opensearch-cluster": cluster.name},
                "ports": [{"name": "http", "port": general.get("httpPort") or 9200}],
            },
        }
    )

    # The status remembers the Service's name, in a field that the upstream CRD has too, so that a rename is found.
    for component in cluster.status.get("componentsStatus") or ():
        if component.get("component") == "Service" and component["description"] != name:
            await client.delete(SERVICE, component["description"])
    await client.set_status(
        {
            "phase": "PENDING",  # For ever: nothing here starts a Pod.
            "componentsStatus": [{"component": "Service", "status": "Created", "description": name}],
        }
    )

    # Without `owns=`, a change to the Service does not call this function, so look at it again now and then.
    return RunAgain(after=60)
