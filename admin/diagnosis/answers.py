"""What `explain` and `doctor` return. In camel case, the fields are the keys of `-o json`."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from tenantry.model.reasons import Reason, State
from tenantry.reconciler.domain.decision import Step


class _Answer(BaseModel):
    model_config = ConfigDict(
        frozen=True, alias_generator=to_camel, validate_by_name=True, validate_by_alias=False, serialize_by_alias=True
    )


class Setting(_Answer):
    """A change to one of Tenantry's own options, which takes a restart."""

    option: str
    change: Literal["add", "remove", "set"]
    value: str


class Fix(_Answer):
    text: str
    commands: tuple[str, ...] = ()
    settings: tuple[Setting, ...] = ()


class Result(StrEnum):
    PASSED = "Passed"
    FAILED = "Failed"
    SKIPPED = "Skipped"


class Check(_Answer):
    name: str
    result: Result
    message: str
    fix: Fix | None = None
    examined: int | None = None
    """How many things a check of `doctor` looked at. None if it could not be made in full."""


class Standing(_Answer):
    """One consent. With no `reason`, no worker has acted on it as it now is."""

    consent_kind: str
    consent: str
    manager_kind: str
    manager: str
    manager_name: str
    state: State | Literal["Revoked", "Remaining"] | None
    reason: Reason | None
    message: str
    since: datetime | None
    ends_at: datetime | None
    checks: tuple[Check, ...]
    fix: Fix | None


class Note(_Answer):
    type: Literal[
        "NoConsent",
        "ForeignLabel",
        "ForeignBinding",
        "Applications",
        "StrandedFinalizers",
        "StrayRbac",
        "AccessRemains",
        "Unconfined",
        "Degraded",
        "NotChecked",
    ]
    message: str
    fix: Fix


class Explanation(_Answer):
    installation: str
    namespace: str
    dry_run: bool
    tenancies: tuple[Standing, ...]
    notes: tuple[Note, ...]
    unread: tuple[str, ...]
    """What could not be read, and why."""


class Examined(NamedTuple):
    """The result of one check of `doctor`. Nothing else makes a check pass, so none passes without having looked."""

    total: int
    noun: str
    """What was counted, in the plural."""
    good: str
    """The message if it passes."""
    findings: Sequence[Check] = ()
    gaps: Sequence[str] = ()
    """Why a part of it could not be made."""

    def checks(self, name: str) -> list[Check]:
        if self.findings or self.gaps:
            return [one.model_copy(update={"name": name}) for one in (*self.findings, *map(skipped, self.gaps))]
        if not self.total:
            message = f"nothing to examine: there are no {self.noun}"
            return [Check(name=name, result=Result.SKIPPED, message=message, examined=0)]
        message = f"{self.good} ({self.noun}: {self.total})" if self.noun else self.good
        return [Check(name=name, result=Result.PASSED, message=message, examined=self.total)]


def failed(message: str, fix: Fix) -> Check:
    """A finding. `Examined.checks` gives it the name of its check."""
    return Check(name="", result=Result.FAILED, message=message, fix=fix)


def skipped(message: str, fix: Fix | None = None) -> Check:
    return Check(name="", result=Result.SKIPPED, message=message, fix=fix)


def as_check(step: Step) -> Check:
    result = {True: Result.PASSED, False: Result.FAILED, None: Result.SKIPPED}[step.passed]
    return Check(name=step.name, result=result, message=step.message)


def do(text: str, *commands: str) -> Fix:
    return Fix(text=text, commands=commands)


def restart(text: str, option: str, change: Literal["add", "remove", "set"], value: str) -> Fix:
    return Fix(text=text, settings=(Setting(option=option, change=change, value=value),))
