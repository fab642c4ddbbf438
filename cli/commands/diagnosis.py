"""Commands that say why."""

from typing import Any

from cli import values
from cli.options import ClusterOptions, Format, Namespace, NatsOptions, Output, RecordOptions
from cli.output import dump


def explain(
    namespace: Namespace,
    records: RecordOptions,
    cluster: ClusterOptions,
    nats: NatsOptions,
    output: Output = Format.TABLE,
) -> None:
    """Say why a namespace is managed or not: each check, and the fix.

    It writes nothing, and says what it can where NATS, the database or the cluster is out of reach.

    Example:
        tenantry explain storefront
    """
    values.namespace(namespace)
    import asyncio

    from cli.answers import aimed, print_explanation
    from cli.reach import reaching
    from reconciler.diagnosis.explain import explain as find

    async def read() -> Any:
        async with reaching(records, cluster, nats) as sources:
            return (await find(sources, namespace)).model_dump(mode="json")

    answer = aimed(asyncio.run(read()), cluster, records.installation)
    if output is Format.TABLE:
        print_explanation(answer)
    else:
        dump(answer, output)
