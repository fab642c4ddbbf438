"""No operator at all: the load itself follows each consent with its six writes, one after another."""

from bench import job


def calls(namespace: str) -> list[job.Call]:
    return [job.consent(namespace), *job.grant(namespace, job.HOME), job.report(namespace)]
