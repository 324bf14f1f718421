"""The command group, and how errors become messages and exit codes."""

from __future__ import annotations

import os
import sys
from importlib import import_module

import click

from .._errors import ClusterError, SugarflowError, is_ours

# Each module is imported only for its own commands, to keep the start quick.
_COMMANDS = {
    **dict.fromkeys(("run", "validate", "submit", "resume"), "workflows"),
    **dict.fromkeys(("render", "deploy"), "gitops"),
    **dict.fromkeys(("list", "status", "logs", "outputs", "stop", "approve", "clean"), "runs"),
    **{name: name for name in ("graph", "doctor")},
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        module = name in _COMMANDS and import_module(f"{__package__}.{_COMMANDS[name]}")
        return (
            next(it for it in vars(module).values() if isinstance(it, click.Command) and it.name == name)
            if module
            else None
        )


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sugarflow")
def cli() -> None:
    """Run Python workflows here or on Argo Workflows.

    TARGET is FILE, FILE:NAME or package.module:NAME. Results go to standard output, and progress to standard error.

    \b
    Exit codes:
      0    done
      1    the run failed, or a check did
      2    a mistake in the command, the inputs or the workflow
      3    the cluster could not be reached, or refused
      130  interrupted
    """


def run_command() -> None:
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(0)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        sys.exit(cli.main(prog_name="sugarflow", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(2)
    except click.Abort:
        sys.exit(130)
    except SugarflowError as error:
        from .._run import RunFailed

        print(error, file=sys.stderr)
        sys.exit(1 if isinstance(error, RunFailed) else 3 if isinstance(error, ClusterError) else 2)
    except Exception as error:
        if not _print_users_error(error):
            raise
        sys.exit(2)


def _print_users_error(error: Exception) -> bool:
    """Show an error in the user's code with their frames alone. One in sugarflow's is shown whole."""
    import traceback

    report = traceback.TracebackException.from_exception(error)
    tools = (os.path.dirname(click.__file__), os.path.abspath(sys.argv[0]))
    frames = [frame for frame in report.stack if not is_ours(frame.filename) and not frame.filename.startswith(tools)]
    if frames or isinstance(error, SyntaxError):
        report.stack[:] = frames
        sys.stderr.writelines(report.format())
    return bool(frames) or isinstance(error, SyntaxError)
