"""Declares commands: shared groups of options, a variable for each option, an example and `--version`."""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand
from typer.models import OptionInfo

Command = Callable[..., object]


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
    """A parameter whose type is a dataclass stands for all its fields. The docstring ends in `Example:` lines."""
    for command in commands:
        text, _, examples = inspect.cleandoc(command.__doc__ or "").partition("Example:")
        epilog = "\b\nExample:\n" + "\n".join(f"  {line.strip()}" for line in examples.strip().splitlines())
        # In a narrow terminal, Typer wraps a short_help that it is given, but cuts off one that it derives.
        summary = re.split(r"(?<=\.)\s", text, maxsplit=1)[0]
        app.command(command.__name__, cls=_Command, help=text, short_help=summary, epilog=epilog)(_flattened(command))


def is_given(invocation: typer.Context, parameter: str) -> bool:
    """Whether a flag or a variable has set it, even if to its default value."""
    source = invocation.get_parameter_source(parameter)
    # Typer does not export the enum of sources, so they are told apart by name.
    return source is not None and source.name != "DEFAULT"


class _Command(TyperCommand):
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
    """Typer has no groups of options, so it is shown a function that has each group's fields as its parameters."""
    declared = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: found.annotation for name, found in declared.items() if dataclasses.is_dataclass(found.annotation)
    }
    parameters = [found for name, found in declared.items() if name not in groups]
    for group in groups.values():
        parameters += inspect.signature(group).parameters.values()
    parameters = [_with_variable(found).replace(kind=inspect.Parameter.KEYWORD_ONLY) for found in parameters]
    parameters.append(
        inspect.Parameter("version", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Annotated[bool, VERSION])
    )

    def call(**values: Any) -> object:
        del values["version"]
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})
        return command(**values)

    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {found.name: found.annotation for found in parameters}
    return call


def _with_variable(parameter: inspect.Parameter) -> inspect.Parameter:
    """Gives an option the variable TENANTRY_<NAME>, before any that it names itself. `envvar=[]` gives it none.

    Typer's `auto_envvar_prefix` cannot serve: it goes by the parameter's name and not the flag's, and an option's own
    variable would win over it.
    """
    if parameter.annotation is typer.Context:
        return parameter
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
