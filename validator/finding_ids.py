"""Ids for findings. One survives another seed, comments and code that moves, and no edit that could bring a new bug."""

from __future__ import annotations

import ast
import hashlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from validator.model.errors import UsageError
from validator.model.report import Finding, Report
from validator.sandbox.source import SOURCE_SUFFIXES, parse_python, read_source
from validator.tasks.forms import top_level_names

# kind-PLACE-CAUSECODE. A short id, which stored policies may hold, ends after PLACE.
ID_PATTERN = r"^[a-z-]+-[0-9a-f]{8}(-[0-9a-f]{12})?$"
_PLACE_DIGITS, _CAUSE_DIGITS, _CODE_DIGITS = 8, 4, 8
_C_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|^[ \t]*\#(?:\\\n|[^\n])*|\w+|[-+&|<>]+|\S""",
    re.DOTALL | re.MULTILINE,
)
_WORD = re.compile(r"[A-Za-z_]\w*")


@dataclass(frozen=True)
class _Definition:
    """A statement at the top level of a file."""

    file: str
    lines: range
    names: frozenset[str]  # that it defines; none for one that acts on whatever follows it
    code: str  # without comments and layout


def place_part(finding_id: str) -> str:
    """The id without its cause and its code: the kind, the mode and the text of the lines."""
    return re.sub(rf"-[0-9a-f]{{{_CAUSE_DIGITS + _CODE_DIGITS}}}$", "", finding_id)


def without_code(finding_id: str) -> str:
    return finding_id[:-_CODE_DIGITS]


def sources_of(report: Report) -> dict[str, str]:
    """The text of each of the candidate's source files, by the name that locations give it."""
    texts = dict(report.listings)
    listed = {Path(name).resolve() for name in texts}
    for file in map(Path, [report.candidate.path, *report.candidate.others]):
        if file.suffix.lower() in SOURCE_SUFFIXES and file.resolve() not in listed:
            try:
                texts[str(file)] = read_source(file, "file").text
            except UsageError:  # such as an empty __init__.py
                continue
    return texts


def with_ids(findings: list[Finding], sources: dict[str, str]) -> list[Finding]:
    if not findings:
        return []
    definitions = [definition for file, text in sources.items() for definition in _definitions(file, text)]
    return [finding.model_copy(update={"id": _id(finding, definitions)}) for finding in findings]


def _id(finding: Finding, definitions: list[_Definition]) -> str:
    lines = sorted("".join(place.text.split()) for place in (finding.seen_at, finding.other_location) if place)
    values = finding.witness.values if finding.witness and finding.cause == "values" else None
    # A witness is shrunk towards a scale of 1, so the side that it stays on does not depend on the seed.
    side = (values.scale > 1) - (values.scale < 1) if values else 0
    code = sorted(definition.code for definition in _involved(finding, definitions))
    place = _digest([finding.mode, *lines], _PLACE_DIGITS)
    return f"{finding.kind}-{place}-{_digest([finding.cause, side], _CAUSE_DIGITS)}{_digest(code, _CODE_DIGITS)}"


def _digest(value: object, digits: int) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:digits]


def _involved(finding: Finding, definitions: list[_Definition]) -> set[_Definition]:
    """The definition that holds the finding, those that use it, and all that these use in turn."""
    place = finding.seen_at
    holders = {d for d in definitions if place and d.file == place.file and place.line in d.lines}
    if not holders:
        return set(definitions)
    users: dict[str, list[_Definition]] = {}
    definers: dict[str, list[_Definition]] = {}
    for definition in definitions:
        for word in set(_WORD.findall(definition.code)):
            users.setdefault(word, []).append(definition)
        for name in definition.names:
            definers.setdefault(name, []).append(definition)
    found = _closure(holders, users, by_words=False)
    # An extension's binding names its functions in a string, so nameless statements are what ties the files together.
    return _closure(found | {definition for definition in definitions if not definition.names}, definers, by_words=True)


def _closure(start: set[_Definition], index: dict[str, list[_Definition]], *, by_words: bool) -> set[_Definition]:
    """Follows each definition's words, or else the names that it defines, through the index."""
    found, pending = set(start), list(start)
    while pending:
        definition = pending.pop()
        for key in set(_WORD.findall(definition.code)) if by_words else definition.names:
            new = set(index.get(key, [])) - found
            found |= new
            pending += new
    return found


def _definitions(file: str, text: str) -> Iterator[_Definition]:
    if not file.lower().rstrip("]").endswith(".py"):
        yield from _c_definitions(file, text)
        return
    try:
        statements = [_python_definition(file, statement) for statement in parse_python(text).body]
    except (SyntaxError, RecursionError):
        statements = [_Definition(file, range(text.count("\n") + 2), frozenset(), text.strip())]
    yield from (statement for statement in statements if statement.code)


def _python_definition(file: str, statement: ast.stmt) -> _Definition:
    for node in ast.walk(statement):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):  # a docstring
            node.value = ast.Constant("")
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and "\n" in node.value:  # CUDA, as a rule
            node.value = " ".join(token for token, _ in _c_tokens(node.value))
    # Only a function or a class does nothing until it is used. The harness uses those that have its names.
    is_idle = isinstance(statement, ast.FunctionDef | ast.ClassDef)
    names = top_level_names(ast.Module([statement], []))
    code = ast.unparse(statement)
    lines = range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)
    return _Definition(file, lines, frozenset(names if is_idle else ()), "" if code == "''" else code)


def _c_tokens(text: str) -> Iterator[tuple[str, int]]:
    """With the line of each, and without comments. A preprocessor line is one token."""
    line, counted = 1, 0
    for match in _C_TOKEN.finditer(text):
        line += text.count("\n", counted, match.start())
        counted = match.start()
        token = match[0].strip()
        if token.startswith("#"):
            yield " ".join(["#", *(part for part, _ in _c_tokens(token.lstrip("# \t")))]), line
        elif not token.startswith(("//", "/*")):
            yield token, line


def _c_definitions(file: str, text: str) -> Iterator[_Definition]:
    """A namespace is one definition. That errs towards an id that changes."""
    tokens: list[str] = []
    first = depth = 0
    for token, line in _c_tokens(text):
        first = first if tokens else line
        tokens.append(token)
        depth += (token == "{") - (token == "}")
        if depth <= 0 and (token in ("}", ";") or tokens[0].startswith("#")):
            yield _Definition(file, range(first, line + 1), _c_function_names(tokens), " ".join(tokens))
            tokens = []
    if tokens:
        yield _Definition(file, range(first, text.count("\n") + 2), frozenset(), " ".join(tokens))


def _c_function_names(tokens: list[str]) -> frozenset[str]:
    """Empty for anything but a plain function: an operator, a macro or a variable may act without being named."""
    head = tokens[: tokens.index("{")] if "{" in tokens else []
    if "(" not in head[2:] or {"operator", "=", "namespace", "struct", "class"} & set(head):
        return frozenset()
    return frozenset(name for name, after in itertools.pairwise(head) if after == "(" and name[0] != "_")
