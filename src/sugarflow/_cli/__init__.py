"""The `sugarflow` command."""

import atexit
import gc


def main() -> None:
    # Modules, graphs and records hold few cycles, and looking for them takes a tenth of the time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from .commands import run_command

    run_command()
