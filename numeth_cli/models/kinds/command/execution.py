"""One evaluation of a program: create its work directory, run the steps and parse the outputs."""

import errno
import filecmp
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from numeth_cli.errors import RunError
from numeth_cli.models.kinds.command import dakota
from numeth_cli.models.kinds.command.output_parsers import (
    EXCERPT_LENGTH,
    OutputValue,
    parse_positional_numbers,
    read_tail,
    split_outputs,
)
from numeth_cli.models.kinds.command.sources import OutputReader
from numeth_cli.models.kinds.command.templates import Template
from numeth_cli.models.model import EvaluationError, Point, PointModel, Task
from numeth_cli.models.processes import (
    ProcessTree,
    build_child_environment,
    describe_status,
    kill_on_timeout,
    wait_for_exit,
)
from numeth_cli.models.supervisor import SUPERVISOR
from numeth_cli.models.workspace import SPARE_PREFIX

Step = Sequence[Template | Path]
SENTINEL_MTIME = 1_000_000_000  # set on supplied files, to detect an output that is not written
RESOURCE_ERRORS = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)  # not the model's fault
MAX_ERROR_LINES = 12
# gfortran's backtrace, which would displace its error message from the log's tail.
BACKTRACE = re.compile(r"^#[0-9]+ +0x[0-9a-f]+ in .*\n?(?:\tat .*\n?)?", re.MULTILINE)
STDOUT, STDERR, COMMANDS = "numeth-stdout.txt", "numeth-stderr.txt", "numeth-commands.txt"
STDOUT_OFFSET = "numeth-stdout-offset.txt"  # of the last step; written only if all steps succeeded


@dataclass
class ProgramModel(PointModel):
    steps: Sequence[Step]
    templates: Mapping[str, Template]
    files: Mapping[str, Path]
    stdin: Template | None
    stdin_file: str | None
    sizes: Mapping[str, int | None]  # of outputs that are read by position
    sources: Mapping[str, OutputReader]  # of the others
    protocol: dakota.DakotaProtocol | None
    keep: bool | Sequence[str]
    private_files: Sequence[str] = ()
    timeout: float | None = None
    data_row_count: int = 0  # a single output may have one value per data row
    is_stochastic: bool = False
    per_row_columns: tuple[str, ...] = ()
    running: set[ProcessTree] = field(default_factory=set, init=False)
    runs_in_threads = True

    def __post_init__(self) -> None:
        shapes: dict[str, tuple[int, ...] | None]
        shapes = {name: (size,) if size else () for name, size in self.sizes.items()}
        shapes |= {name: (s.size,) if s.size else None for name, s in self.sources.items()}
        self.outputs = dict.fromkeys(shapes) if self.data_row_count else shapes

    def map_file_paths(self, map_path: Callable[[Path], Path]) -> ProgramModel:
        steps = [[map_path(w) if isinstance(w, Path) else w for w in step] for step in self.steps]
        return replace(self, steps=steps, files={n: map_path(p) for n, p in self.files.items()})

    def cancel(self) -> None:
        for tree in list(self.running):
            tree.kill_processes()

    @cached_property
    def _environment(self) -> dict[str, str] | dict[bytes, bytes]:
        environment = build_child_environment(self.environment_overrides)
        if self.protocol:
            environment["DAKOTA_PARAMETERS_FILE"] = self.protocol.parameters_file
            environment["DAKOTA_RESULTS_FILE"] = self.protocol.results_file
            # Dakota prepends the work directory and the directory in which it was started.
            drivers = [word for step in self.steps for word in step if isinstance(word, Path)]
            directories = [".", *(str(driver.parent) for driver in drivers)]
            environment["PATH"] = os.pathsep.join([*directories, *os.get_exec_path(environment)])
        if not os.supports_bytes_environ:
            return environment
        # Encoded once, not at every launch.
        return {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}

    def render_preview(self, task: Task) -> dict[str, str]:
        point = self._build_template_values(task)
        texts = self._render_input_files(point, task.index)
        if self.stdin:
            texts["Standard input"] = self.stdin.render_text(point)
        commands = map(shlex.join, self._build_commands(point))
        return texts | {"Command": "\n".join(commands)}

    def evaluate(self, task: Task) -> Point:
        point = self._build_template_values(task)
        commands = self._build_commands(point)
        directory, input_files = task.directory, self._render_input_files(point, task.index)
        with ExitStack() as cleanup:
            if self.private_files:
                SUPERVISOR.register_files([Path(directory, name) for name in self.private_files])
                cleanup.callback(self._remove_private_files, directory)
            self._create_work_directory(directory, input_files)
            stdout, stderr = _open_temporary_file(cleanup), _open_temporary_file(cleanup)
            stdout_offset = None
            try:
                stdin = self._open_stdin(cleanup, directory, point)
                stdout_offset = self._run_commands(commands, directory, stdin, stdout, stderr)
                outputs = self.read_outputs(directory, stdout, stdout_offset)
            except EvaluationError as error:
                self._save_logs(directory, commands, stdout, stderr, stdout_offset)
                log_tail = _format_log_tail("error", stderr) or _format_log_tail("output", stdout)
                raise EvaluationError("\n".join([str(error), *log_tail])) from None
            if self.keep is True or task.keep_directory:
                self._save_logs(directory, commands, stdout, stderr, stdout_offset)
            else:
                self._clear_work_directory(directory)
        return outputs

    def _build_template_values(self, task: Task) -> Point:
        return {**task.point, "seed": task.seed} if self.is_stochastic else task.point

    def _build_commands(self, point: Point) -> list[list[str]]:
        if not self.protocol:
            return [_render_step(step, point) for step in self.steps]
        commands = []
        for step, results_file in zip(self.steps, self.protocol.results_files, strict=True):
            files = {"PARAMETERS": self.protocol.parameters_file, "RESULTS": results_file}
            commands.append([*_render_step(step, {**files, **point}), *files.values()])
        return commands

    def _render_input_files(self, point: Point, index: int) -> dict[str, str]:
        texts = {name: template.render_text(point) for name, template in self.templates.items()}
        if self.protocol:
            texts[self.protocol.parameters_file] = self.protocol.format_parameters(point, index + 1)
        return texts

    def _create_work_directory(self, directory: str, texts: Mapping[str, str]) -> None:
        try:  # Path would cost a tenth of a quick program's launch
            os.rename(_get_spare_directory(directory), directory)  # noqa: PTH104
        except OSError:
            os.mkdir(directory)  # noqa: PTH102
        for name in (*self.files, *texts):
            path = Path(directory, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if name in texts:
                path.write_bytes(texts[name].encode(errors="surrogateescape"))
            else:
                shutil.copy(self.files[name], path)
                path.chmod(path.stat().st_mode | 0o200)
            os.utime(path, (SENTINEL_MTIME, SENTINEL_MTIME))

    def _open_stdin(self, cleanup: ExitStack, directory: str, point: Point) -> int:
        if self.stdin_file:
            return cleanup.enter_context(Path(directory, self.stdin_file).open("rb")).fileno()
        if self.stdin is None:
            return subprocess.DEVNULL
        file = _open_temporary_file(cleanup)
        os.write(file, (self.stdin.render_text(point).removesuffix("\n") + "\n").encode())
        return file

    def _run_commands(
        self, commands: list[list[str]], directory: str, stdin: int, stdout: int, stderr: int
    ) -> int:
        """Run the steps in order. Return the offset of the last step's standard output."""
        tree, stdout_offset = ProcessTree(self._environment), 0
        self.running.add(tree)
        try:
            with closing(tree), kill_on_timeout(tree, self.timeout) as expired:
                for index, command in enumerate(commands):
                    if index:
                        stdout_offset = os.lseek(stdout, 0, os.SEEK_END)
                    if stdin != subprocess.DEVNULL:
                        os.lseek(stdin, 0, os.SEEK_SET)
                    try:
                        process = tree.spawn_process(
                            command, cwd=directory, stdin=stdin, stdout=stdout, stderr=stderr
                        )
                    except (OSError, ValueError) as error:
                        message = f"{_format_command(command)} could not start: {error}"
                        if getattr(error, "errno", None) in RESOURCE_ERRORS:
                            advice = "Use fewer workers, or raise the limit with `ulimit`"
                            raise RunError(f"{message}. {advice}") from None
                        raise EvaluationError(message) from None
                    status = 0 if expired else wait_for_exit(process)
                    if expired:
                        message = f"reached its timeout of {self.timeout:g} s"
                        raise EvaluationError(f"{_format_command(command)} {message}")
                    if status < 0 or (status == dakota.FAILED_STATUS if self.protocol else status):
                        message = f"{_format_command(command)} ended with {describe_status(status)}"
                        raise EvaluationError(message)
        finally:
            self.running.discard(tree)
        return stdout_offset

    def read_outputs(
        self, directory: str, stdout: int, stdout_offset: int
    ) -> dict[str, OutputValue]:
        if self.protocol:
            results = []
            for name in self.protocol.results_files:
                with _open_output(directory, name) as file:
                    text = file.read().decode("utf-8-sig", "replace")
                results.append(self.protocol.parse_results(text))
            return split_outputs([sum(terms) for terms in zip(*results, strict=True)], self.sizes)
        if self.sizes:
            count = sum(size or 1 for size in self.sizes.values())
            counts = (count, self.data_row_count) if count == 1 < self.data_row_count else (count,)
            text = read_tail(stdout, max(counts), stdout_offset)
            numbers = parse_positional_numbers(text, counts)
            sizes = self.sizes if len(numbers) == count else dict.fromkeys(self.sizes, len(numbers))
            return split_outputs(numbers, sizes)
        outputs = {}
        for name, source in self.sources.items():
            try:
                if source.file:
                    with _open_output(directory, source.file) as file:
                        outputs[name] = source.read(file.fileno())
                else:
                    outputs[name] = source.read(stdout)
            except EvaluationError as error:
                origin = source.file or "standard output"
                raise EvaluationError(f"{name}, in {origin}: {error}") from None
        return outputs

    def _save_logs(
        self,
        directory: str,
        commands: list[list[str]],
        stdout: int,
        stderr: int,
        stdout_offset: int | None,
    ) -> None:
        if stdout_offset is not None:
            Path(directory, STDOUT_OFFSET).write_text(str(stdout_offset))
        for name, descriptor in ((STDOUT, stdout), (STDERR, stderr)):
            path = Path(directory, name)
            with open(descriptor, "rb", closefd=False) as log, path.open("wb") as copy:
                log.seek(0)
                shutil.copyfileobj(log, copy)
        text = "".join(shlex.join(command) + "\n" for command in commands)
        Path(directory, COMMANDS).write_text(text, encoding="utf-8")

    def _remove_private_files(self, directory: str) -> None:
        """Remove them under their own names, and wherever the program copied or moved them."""
        originals = [self.files[name] for name in self.private_files if name in self.files]
        supplied = {Path(directory, name) for name in self.private_files}
        for path in list(Path(directory).rglob("*")):
            matches = (filecmp.cmp(path, each, shallow=False) for each in originals)
            if path.is_file() and (path in supplied or any(matches)):
                path.parent.chmod(path.parent.stat().st_mode | 0o200)
                path.unlink()

    def _clear_work_directory(self, directory: str) -> None:
        with suppress(OSError):
            if not os.listdir(directory):  # noqa: PTH208
                return os.rename(directory, _get_spare_directory(directory))  # noqa: PTH104
        root = Path(directory)
        patterns = () if isinstance(self.keep, bool) else self.keep
        kept = {path for pattern in patterns for path in root.glob(pattern)}
        kept -= {root / name for name in self.private_files}
        if not kept:
            return shutil.rmtree(root, ignore_errors=True)
        for path in list(root.rglob("*")):
            if not path.is_dir() and kept.isdisjoint((path, *path.parents)):
                path.unlink()


def _get_spare_directory(directory: str) -> str:
    """Return where this thread keeps an empty work directory. Renaming is faster than creating."""
    return f"{directory.rpartition(os.sep)[0]}{os.sep}{SPARE_PREFIX}{threading.get_ident()}"


def _render_step(step: Step, point: Point) -> list[str]:
    return [
        word
        for part in step
        for word in ([str(part)] if isinstance(part, Path) else part.render_arguments(point))
    ]


def _format_command(command: list[str]) -> str:
    words = [Path(word).name if Path(word).is_absolute() else word for word in command]
    return f"`{shlex.join(words)[:EXCERPT_LENGTH]}`"


def _format_log_tail(stream: str, file: int) -> list[str]:
    text = BACKTRACE.sub("", read_tail(file)).strip()
    lines = [f"  {line[-EXCERPT_LENGTH:]}" for line in text.splitlines()[-MAX_ERROR_LINES:]]
    return lines and [f"Its standard {stream} ends:", *lines]


def _open_temporary_file(cleanup: ExitStack) -> int:
    """Return a file descriptor. Unlike a pipe, a background child cannot make reading it block."""
    try:
        descriptor = os.open(tempfile.gettempdir(), os.O_TMPFILE | os.O_RDWR, 0o600)
    except AttributeError, OSError:  # the portable way is slower
        return cleanup.enter_context(tempfile.TemporaryFile(buffering=0)).fileno()
    cleanup.callback(os.close, descriptor)
    return descriptor


def _open_output(directory: str, name: str) -> BinaryIO:
    path = Path(directory, name)
    if not path.is_file() or path.stat().st_mtime == SENTINEL_MTIME:
        raise EvaluationError(f"the program did not write {name}")
    return path.open("rb", buffering=0)
