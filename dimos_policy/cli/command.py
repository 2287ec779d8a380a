"""What every command does with its arguments before it runs."""

import copy
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from typer.core import TyperCommand, TyperOption

from dimos_policy.cli.terminal import stray_prints_aside
from dimos_policy.errors import Refused
from dimos_policy.text import user_path


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """A flag's last value overrides earlier ones, as in most commands, but never in silence."""
        parser, singles = self.make_parser(ctx), {}
        for option in self.params:
            if isinstance(option, TyperOption) and not option.multiple:
                singles[option.name] = repeatable = copy.copy(option)
                repeatable.multiple = True
                repeatable.add_to_parser(parser, ctx)
        for name, values in parser.parse_args(list(args))[0].items():
            if name in singles and len(set(values)) > 1:
                flag, listed = singles[name].opts[0], " and ".join(map(repr, dict.fromkeys(values)))
                problem = f"{flag} takes one value here, and is given {listed:.200}."
                if name == "task":  # Other commands take several, so all were meant.
                    raise Refused(f"{problem} Run the command once for each.")
                print(f"{problem} The last is used.", file=sys.stderr)
        return super().parse_args(ctx, args)


def as_command(command: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, with each path passed through `user_path`, and stray prints kept off stdout."""

    def checked(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(checked, value))
        return user_path(value) if isinstance(value, Path) else value

    @functools.wraps(command)
    def run(**arguments: Any) -> Any:
        with stray_prints_aside():
            return command(**{name: checked(value) for name, value in arguments.items()})

    return run
