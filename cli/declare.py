"""Declares commands: shared groups of options, a variable for each option, an example and `--version`."""

import dataclasses
import inspect
import itertools
import re
import textwrap
from collections.abc import Callable
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand
from typer.models import OptionInfo

from tenantry.cli.options import PolicyOptions, WatchPolicyOptions
from tenantry.process import pasting

Command = Callable[..., object]
_KEYWORD = inspect.Parameter.KEYWORD_ONLY


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import PackageNotFoundError, version

        try:
            print(f"tenantry {version('tenantry')}")
        except PackageNotFoundError:
            print("tenantry (not installed: running from a checkout)")
        raise typer.Exit


VERSION = typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")


def register(app: typer.Typer, *commands: Command) -> None:
    """A command may be async. A parameter that is a dataclass stands for its fields. The help ends in `Example:`."""
    for command in commands:
        text, _, examples = inspect.cleandoc(command.__doc__ or "").partition("Example:")
        epilog = "\b\nExample:\n" + "\n".join(f"  {line.strip()}" for line in examples.strip().splitlines())
        # In a narrow terminal, Typer wraps a short_help that it is given, but cuts off one that it derives.
        summary = re.split(r"(?<=\.)\s", text, maxsplit=1)[0]
        app.command(command.__name__, cls=_Command, help=text, short_help=summary, epilog=epilog)(_flattened(command))


def _is_given(invocation: typer.Context, parameter: str) -> bool:
    # Typer does not export the enum of sources, so they are told apart by name.
    source = invocation.get_parameter_source(parameter)
    return source is not None and source.name != "DEFAULT"


def _parameters(name: str, command: Any) -> dict[str, set[str]]:
    """The parameters of this command and of each one under it, by the command's whole name."""
    found = {name: {parameter.name for parameter in command.params}}
    for word, inner in getattr(command, "commands", {}).items():
        found |= _parameters(f"{name} {word}", inner)
    return found


class _Command(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        if "context" not in ctx.params:
            return super().invoke(ctx)
        # A command that takes several contexts names each in turn.
        values = (ctx.params.get(name) for name in ("context", "kubeconfig", "installation"))
        given = (value if isinstance(value, str) else None for value in values)
        with pasting.called_by(pasting.Caller(_parameters("tenantry", ctx.find_root().command), *given)):
            return super().invoke(ctx)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Each text goes under its option: beside it, a narrow terminal would break variables' names in two."""
        for kind in ("argument", "option"):
            records = [found.get_help_record(ctx) for found in self.get_params(ctx) if found.param_type_name == kind]
            if any(records):
                with formatter.section(f"{kind.title()}s"):
                    for name, text in filter(None, records):
                        name = name if len(name) < formatter.width else name.replace(" / ", " /\n  ")
                        lines = textwrap.wrap(text, formatter.width - 6, break_long_words=False, break_on_hyphens=False)
                        formatter.write(f"  {name}\n" + "".join(f"      {line}\n" for line in lines))


def _flattened(command: Command) -> Command:
    """Typer has no groups of options, so it is shown a function that has each group's options as its parameters."""
    declared = inspect.signature(command).parameters
    groups = {name: members for name, found in declared.items() if (members := _members(found.annotation))}
    own = [found for name, found in declared.items() if name not in groups]
    parameters = [
        *(_with_variable(found).replace(kind=_KEYWORD) for found in itertools.chain(own, *groups.values())),
        inspect.Parameter("invocation", _KEYWORD, annotation=typer.Context),
        inspect.Parameter("version", _KEYWORD, default=False, annotation=Annotated[bool, VERSION]),
    ]

    def call(**values: Any) -> object:
        for name, members in groups.items():
            group, options = declared[name].annotation, {found.name: values.pop(found.name) for found in members}
            if issubclass(group, PolicyOptions):
                options = {key: value for key, value in options.items() if _is_given(values["invocation"], key)}
            values[name] = group(**options)
        result = command(**{name: values[name] for name in declared})
        if not inspect.iscoroutine(result):
            return result
        import asyncio  # It is slow to import, and `--help` does without it.

        return asyncio.run(result)

    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {found.name: found.annotation for found in parameters}
    return call


def _members(annotation: Any) -> list[inspect.Parameter]:
    if dataclasses.is_dataclass(annotation) and isinstance(annotation, type):
        return list(inspect.signature(annotation).parameters.values())
    return list(annotation.parameters()) if annotation in (PolicyOptions, WatchPolicyOptions) else []


def _with_variable(parameter: inspect.Parameter) -> inspect.Parameter:
    """Gives an option the variable TENANTRY_<NAME>, before any that it names itself. `envvar=[]` gives it none.

    Typer's `auto_envvar_prefix` cannot serve: it goes by the parameter's name and not the flag's, and an option's own
    variable would win over it.
    """
    type_, info = get_args(parameter.annotation)[:2]
    if not isinstance(info, OptionInfo):
        return parameter
    settings: dict[str, Any] = vars(info) | {"envvar": None if info.envvar == [] else _variables(parameter, info)}
    return parameter.replace(annotation=Annotated[type_, OptionInfo(**settings)])


def _variables(parameter: inspect.Parameter, info: OptionInfo) -> list[str]:
    flags = [
        flag for flag in (info.default, *(info.param_decls or ())) if isinstance(flag, str) and flag.startswith("--")
    ]
    name = flags[0][2:].partition("/")[0] if flags else parameter.name
    return [f"TENANTRY_{name.upper().replace('-', '_')}", *([info.envvar] if isinstance(info.envvar, str) else ())]
