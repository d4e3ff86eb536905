"""The `numeth` program."""

import gc
import signal
import sys

from numeth_cli.catalogue import STUDIES
from numeth_cli.cli.startup import set_gc_threshold, set_single_blas_thread
from numeth_cli.errors import NumethError, TerminationInterrupt
from numeth_cli.runs.reports.renderer import start_renderer


def _raise_termination(*_: object) -> None:
    raise TerminationInterrupt


def main() -> None:
    set_single_blas_thread()
    set_gc_threshold()
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), _raise_termination)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    study = " ".join(sys.argv[1:3])
    if study in STUDIES and {"--no-report", "--help"}.isdisjoint(sys.argv):
        start_renderer()  # first, since it takes longer than a small study
    from numeth_cli.cli.app import build_app
    from numeth_cli.cli.terminal import format_internal_error, print_stderr

    try:
        build_app(study if study in STUDIES else None)(prog_name="numeth")
    except NumethError as error:
        print_stderr([str(error)])
        sys.exit(error.exit_status)
    except Exception as error:
        print_stderr([format_internal_error(error)])
        sys.exit(NumethError.exit_status)
    finally:
        gc.freeze()  # there is no point in collecting at exit
