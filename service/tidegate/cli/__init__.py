"""The `tidegate` command. Exit codes: 0 yes, 1 no, 2 could not answer."""

import io
import sys
from importlib import import_module
from typing import TYPE_CHECKING

from tidegate.errors import TidegateError

if TYPE_CHECKING:
    import typer

# Each command's modules, which export `app = typer.Typer()`. Only the ones that a command line
# needs are imported. A module with several commands makes a group of them.
COMMANDS = {
    "demo": ["demo"],
    "up": ["up"],
    "worker": ["worker"],
    "gateway": ["gateway"],
    "link": ["link"],
    "init": ["init"],
    "status": ["status"],
    "policy": ["policy", "publish"],
    "data": ["data"],
    "sessions": ["sessions"],
    "decisions": ["decisions"],
    "erase": ["erase"],
    "explain": ["explain"],
    "replay": ["replay"],
    "approvals": ["approvals", "webhook"],
    "budgets": ["budgets"],
    "guard": ["guard"],
    "mcp-proxy": ["mcp_proxy"],
    "hook": ["hook"],
}
GROUPS = {
    "policy": "Check, test and publish policies.",
    "data": "Put, list and delete the data sets that policies read.",
    "sessions": "List, show and delete sessions.",
    "approvals": "See, grant and reject the calls that wait for a person.",
    "budgets": "See and reset the budgets that sessions share.",
    "guard": "Draft the guard's contracts.",
    "hook": "Guard a coding agent. With no command, answer its event on stdin.",
}


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a locale's encoding may lack users' letters
        sys.stdout.reconfigure(encoding="utf-8")
    wanted = sys.argv[1] if len(sys.argv) > 1 else ""
    if wanted == "hook" and {"install", "uninstall", "--help"}.isdisjoint(sys.argv[2:3]):
        from tidegate.hook.command import run  # an agent waits on it, and typer is slow to import

        run(sys.argv[2:])
    from tidegate.cli.output import print_error

    try:
        _build([wanted] if wanted in COMMANDS else list(COMMANDS))(
            prog_name="tidegate", auto_envvar_prefix="TIDEGATE"
        )
    except (TidegateError, OSError) as error:
        print_error(error)
        sys.exit(2)
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(2)  # Python's own 1 would read as a "no"


def _build(names: list[str]) -> "typer.Typer":
    import typer

    root = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # its tracebacks can show credentials
        rich_markup_mode=None,
    )
    root.callback(help="A policy service for AI agents.")(lambda: None)
    for name in names:
        parent = root
        if name in GROUPS:
            parent = typer.Typer(no_args_is_help=True, help=GROUPS[name])
            root.add_typer(parent, name=name)
        for module in COMMANDS[name]:
            parent.add_typer(import_module(f"tidegate.cli.{module}").app)
    return root
