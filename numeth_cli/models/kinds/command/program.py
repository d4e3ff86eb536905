"""Validation of a `command` model's spec, and construction of its `ProgramModel`."""

import codecs
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from numeth_cli.errors import SpecError, raise_spec_errors, suggest_choices
from numeth_cli.models.kinds.command import dakota
from numeth_cli.models.kinds.command.dakota_order import sort_variables
from numeth_cli.models.kinds.command.execution import ProgramModel
from numeth_cli.models.kinds.command.formats import find_lossy_formats, measure_input_precision
from numeth_cli.models.kinds.command.sources import OutputReader
from numeth_cli.models.kinds.command.templates import Placeholder, Template
from numeth_cli.models.kinds.python.imports import find_local_imports
from numeth_cli.models.model import ModelBinding
from numeth_cli.spec.programs import Command

POSITIONAL_OUTPUT = re.compile(r"(?P<name>[^`\s][^`\n]*?)(?:\[(?P<size>[0-9]{1,8})\])?")
DAKOTA_TOKENS = ("PARAMETERS", "RESULTS")


def load(binding: ModelBinding) -> ProgramModel:
    spec, key = binding.spec, binding.key
    commands, names = spec.command or [], [*binding.inputs, *binding.conditions, "seed"]
    for command in commands:
        _register_program(command, binding)
    steps = [
        [w if isinstance(w, Path) else Template(w, names) for w in c.arguments] for c in commands
    ]
    templates = {
        name: Template(_read_template(path, (*key, "templates", name)), names)
        for name, path in spec.templates.items()
    }
    stdin_file = spec.stdin if spec.stdin in (*spec.templates, *spec.files) else None
    resolve_path = binding.context.files.resolve_path
    if spec.stdin and not stdin_file and os.path.isfile(resolve_path(spec.stdin)):  # noqa: PTH113
        message = f"would send the text {spec.stdin!r}; list that file under `files` or `templates`"
        raise SpecError(message, (*key, "stdin"))
    stdin = None if spec.stdin is None or stdin_file else Template(spec.stdin, names)

    texts: list[tuple[tuple[str, ...], object]] = [(("command",), w) for s in steps for w in s]
    texts += [(("templates", name), template) for name, template in templates.items()]
    placeholders = [
        ((*key, *subkey), each)
        for subkey, text in [*texts, (("stdin",), stdin)]
        if isinstance(text, Template)
        for each in text.placeholders
    ]
    raise_spec_errors(list(_find_placeholder_errors(placeholders, binding)))
    raise_spec_errors(list(find_lossy_formats(placeholders, binding)))
    used_names = [each.name for _, each in placeholders]
    _require_script_exists(commands, binding)

    positional = spec.outputs if isinstance(spec.outputs, list) else []
    sizes = parse_output_sizes(positional, (*key, "outputs"))
    sources = {
        name: OutputReader(source.file, source.pattern, source.size, source.all, source.column)
        for name, source in (spec.outputs.items() if isinstance(spec.outputs, dict) else ())
    }
    protocol = _build_dakota_protocol(binding, sizes) if spec.protocol else None
    variables = protocol.variables if protocol else ()
    binding.reject_unused_inputs([*used_names, *variables], "{placeholder}")
    non_input_names = [name for name in dict.fromkeys(used_names) if name not in binding.inputs]
    per_row = tuple(name for name in non_input_names if name in binding.conditions)
    supplied = {**spec.files, **spec.templates}
    private = {path.resolve() for path in spec.private.values()}
    model = ProgramModel(
        steps,
        templates,
        spec.files,
        stdin,
        stdin_file,
        sizes,
        sources,
        protocol,
        _validate_keep_patterns(spec.keep, (*key, "keep")),
        [name for name, path in supplied.items() if path.resolve() in private],
        spec.timeout,
        data_row_count=0 if per_row else binding.row_count,
        is_stochastic="seed" in non_input_names and "seed" not in per_row,
        per_row_columns=per_row,
    )
    model.input_precision = measure_input_precision((each for _, each in placeholders), binding)
    model.parameter_names = None if protocol else used_names
    if protocol:
        model.fingerprint_parts = _get_fingerprint_parts(protocol, binding)
    return model


def _read_template(path: Path, key: tuple[str, ...]) -> str:
    """Bytes that are not UTF-8 pass through a template unchanged."""
    content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise SpecError(f"{path.name} is encoded as UTF-16; save it as UTF-8", key)
    return content.decode("utf-8-sig", "surrogateescape")


def _register_program(command: Command, binding: ModelBinding) -> None:
    files, program, key = binding.context.files, command.arguments[0], (*binding.key, "command")
    if isinstance(program, Path):
        with program.open("rb") as file:
            first_line = file.readline(300)
        if not os.access(program, os.X_OK):
            raise SpecError(f"{program.name} is not executable; run chmod +x on it", key)
        if first_line.startswith(b"#!") and first_line.endswith(b"\r\n"):
            raise SpecError(f"{program.name} has Windows line ends; save it with LF", key)
    elif not command.is_interpreted and (installed := shutil.which(program)):
        files.uncopied_paths.add(files.register_file(Path(installed).absolute()))
    for word in command.arguments:
        if isinstance(word, Path) and word.suffix == ".py":
            for path in sorted(find_local_imports(word)):
                files.register_file(path)


def _require_script_exists(commands: list[Command], binding: ModelBinding) -> None:
    """The first step runs in a new directory, so its script must be found or supplied."""
    command, spec = commands[0], binding.spec
    script = command.arguments[1] if command.is_interpreted and len(command.arguments) > 1 else None
    if not isinstance(script, str) or Path(script).name in (*spec.files, *spec.templates):
        return
    if re.fullmatch(r"[\w./\\][\w./\\-]*\.\w+", script):
        raise SpecError(f"there is no script {script!r} beside the spec", (*binding.key, "command"))


def _find_placeholder_errors(
    placeholders: Sequence[tuple[tuple[str, ...], Placeholder]], binding: ModelBinding
) -> Iterator[SpecError]:
    for key, each in placeholders:
        name, shape = each.name, binding.inputs.get(each.name, ())
        line_prefix = f"line {each.line}: " if "templates" in key else ""
        if name in DAKOTA_TOKENS and binding.spec.protocol and key[-1] == "command":
            continue
        if name not in binding.inputs and name not in binding.conditions and name != "seed":
            hint = suggest_choices(name, binding.inputs)
            hint += f" (for plain braces write {{{{{name}}}}})"
            yield SpecError(f"{line_prefix}{{{name}}} names no input; {hint}", key)
        elif each.index is not None and each.index >= (shape[0] if shape else 0):
            yield SpecError(f"{line_prefix}{name} has no element [{each.index}]", key)
        elif not each.has_valid_format():
            message = f"{each.format!r} is not a valid format, such as {{{name}:12.5e}}"
            yield SpecError(line_prefix + message, key)


def parse_output_sizes(outputs: list[str], key: tuple[str, ...]) -> dict[str, int | None]:
    sizes: dict[str, int | None] = {}
    for text in outputs:
        match = POSITIONAL_OUTPUT.fullmatch(text)
        is_list = match and re.search(",|^[0-9.]+$", match["name"])  # `outputs: a, b` is one text
        if not match or is_list or match["name"] in sizes or int(match["size"] or 1) == 0:
            raise SpecError(f"{text!r} must be a new name, or name[size] for a vector", key)
        sizes[match["name"]] = int(match["size"]) if match["size"] else None
    return sizes


def _validate_keep_patterns(keep: bool | list[str], key: tuple[str, ...]) -> bool | list[str]:
    for pattern in () if isinstance(keep, bool) else keep:
        if not Path(pattern).parts or Path(pattern).is_absolute() or ".." in Path(pattern).parts:
            raise SpecError(f"{pattern!r} must name files inside the work directory", key)
    return keep


def _build_dakota_protocol(
    binding: ModelBinding, sizes: Mapping[str, int | None]
) -> dakota.DakotaProtocol:
    options = binding.spec.dakota
    if not sizes:
        raise SpecError("must list the driver's functions in order", (*binding.key, "outputs"))
    names = [name for name in binding.inputs if name not in binding.spec.unused]
    order = options.order or sort_variables(names, binding.context.inputs, binding.context.study)
    for name in order:
        if name not in binding.inputs:
            message = f"{name!r} is not an input; {suggest_choices(name, binding.inputs)}"
            raise SpecError(message, (*binding.key, "dakota", "order"))
    for name in (*order, *sizes) if options.format != "json" else ():
        if len(name.split()) > 1:
            message = f"{name!r} contains whitespace, which a Dakota descriptor cannot; rename it"
            raise SpecError(message, (*binding.key, "protocol"))
    driver_count = len(binding.spec.command or ())
    return dakota.DakotaProtocol(
        options.parameters_file, options.results_file, order, sizes, options.format, driver_count
    )


def _get_fingerprint_parts(
    protocol: dakota.DakotaProtocol, binding: ModelBinding
) -> dict[str, object]:
    """Format-1 journals hold values for the declared order and for the last driver alone.

    They stay valid wherever that is still what a driver gets and returns.
    """
    parts: dict[str, object] = {}
    declared = [name for name in binding.inputs if name in protocol.variables]
    if not binding.spec.dakota.order and protocol.variables != declared:
        parts["the order of the Dakota variables"] = protocol.variables
    if protocol.driver_count > 1:
        parts["the sum over Dakota drivers"] = protocol.driver_count
    return parts
