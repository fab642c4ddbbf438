"""No operator at all: the load itself follows each consent with its writes, one after another."""

from bench import job


def calls(role_kind: str, namespace: str) -> list[job.Call]:
    return [job.consent(namespace), *job.grant(namespace, job.HOME, role_kind), job.report(namespace)]
