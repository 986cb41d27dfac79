"""Finds the variable behind memory that grows with every step, and the line that adds to it.

What is leaked was allocated by innocent lines. The one at fault, `losses.append(loss)` or
`total += loss`, is found by watching the variables of the user's running functions.
"""

from __future__ import annotations

import contextlib
import json
import sys
from collections import deque
from collections.abc import Iterator
from itertools import islice
from types import CodeType, FrameType
from typing import Any, NamedTuple

from . import _native
from .code_owners import is_users
from .resident import resident_bytes

_NOTICEABLE_BYTES = 2 << 20
_MOST_VARIABLES = 2_000
_MOST_LOOKS = 40
_PAUSE_PER_CHECK_NS = 10_000_000  # often at first, for short runs
_CONTAINERS = (list, dict, deque, set)
_ADDERS = {"append", "appendleft", "extend", "add", "insert", "update", "setdefault"}


class _Variable(NamedTuple):
    name: str
    size: int  # items in a container, or links in a chain of sums
    weight: int  # how likely an item is to be what fills the memory
    scopes: list[CodeType]  # where to look for the line that adds to it


class GrowthWatch:
    def __init__(self) -> None:
        self._step = 0
        self._used: int | None = None
        self._sizes: dict[tuple[str, str], int] = {}
        self._looks = self._checks = self._checked_at = 0

    def check(self, thread: int) -> None:
        step, now = _native.step_count(), _native.now()
        # Looking costs the program milliseconds, so it is done at ever longer intervals.
        if step < max(2, self._step + 2, self._step * 5 // 4) or self._looks >= _MOST_LOOKS:
            return
        if now - self._checked_at < min(self._checks, 50) * _PAUSE_PER_CHECK_NS:
            return
        self._checks, self._checked_at = self._checks + 1, now
        used, before = _memory_in_use(), self._used
        if before is not None and used - before < _NOTICEABLE_BYTES:
            return
        steps, self._step, self._used = step - self._step, step, used
        if before is not None:
            self._looks += 1
            # The program changes its variables meanwhile, and the next look will do as well.
            with contextlib.suppress(Exception):
                self._look(thread, steps, (used - before) // steps)

    def _look(self, thread: int, steps: int, bytes_per_step: int) -> None:
        variables = dict(islice(_variables(sys._current_frames().get(thread)), _MOST_VARIABLES))
        sizes, self._sizes = self._sizes, {key: found.size for key, found in variables.items()}
        growing = [
            found
            for key, found in variables.items()
            if found.weight and key in sizes and (found.size - sizes[key]) * 4 >= steps
        ]
        for suspect in sorted(growing, key=lambda found: -found.weight):
            if place := _line_that_adds(suspect):
                note = {"name": suspect.name, "file": place[0], "line": place[1]}
                _native.note("growth", json.dumps({**note, "bytes": bytes_per_step}))
                return


def _memory_in_use() -> int:
    used = resident_bytes()
    cuda = sys.modules.get("torch.cuda")
    if cuda and getattr(cuda, "_initialized", False):
        used += sum(cuda.memory_allocated(device) for device in range(cuda.device_count()))
    return used


def _variables(frame: FrameType | None) -> Iterator[tuple[tuple[str, str], _Variable]]:
    frames = []
    while frame is not None:
        if is_users(frame.f_code.co_filename):
            frames.append(frame)
        frame = frame.f_back
    codes = [frame.f_code for frame in frames]
    for frame in frames:
        for name, value in {**frame.f_globals, **_locals_of(frame)}.items():
            for path, member, methods in _members(str(name), value):
                if size := _size(member):
                    found = _Variable(path, size, _weight(member), methods + codes)
                    yield (frame.f_code.co_filename, path), found


def _locals_of(frame: FrameType) -> dict[str, Any]:
    snapshot = frame.f_locals
    copy = dict(snapshot)
    # Before 3.13 the frame keeps this snapshot, and with it tensors that the program has let go.
    unshared = type(snapshot) is dict and sys.getrefcount(snapshot) == 3
    if unshared and frame.f_code.co_flags & 1 and frame.f_trace is None:
        snapshot.clear()
    return copy


def _members(name: str, value: object, depth: int = 0) -> Iterator[tuple[str, Any, list[CodeType]]]:
    """The value, and what it holds if it is a small dict or an object of the user's own class."""
    yield name, value, []
    if depth > 1 or name.startswith("__"):
        return
    kind = type(value)
    methods = [
        member.__code__
        for member in vars(kind).values()
        if type(member) is type(_members) and is_users(member.__code__.co_filename)
    ]
    held: dict[Any, Any] = {}
    if methods and kind.__dictoffset__:
        held = object.__getattribute__(value, "__dict__")
    elif issubclass(kind, dict) and dict.__len__(value) < 30:  # type: ignore[arg-type]
        held = value  # type: ignore[assignment]
    for key, member in list(dict.items(held)):
        if type(key) is str:
            for path, inner, inner_methods in _members(f"{name}.{key}", member, depth + 1):
                yield path, inner, inner_methods + methods


def _is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return type(value) is getattr(torch, "Tensor", None)


def _size(value: Any) -> int:
    for container in _CONTAINERS:
        if issubclass(type(value), container):
            return int(container.__len__(value))
    if not _is_tensor(value) or value._is_view():
        return 0
    links, node = 0, value.grad_fn
    while node is not None and links < 20_000 and node.name().startswith("AddBackward"):
        links += 1
        sums = [fn for fn, _ in node.next_functions if fn and fn.name().startswith("AddBackward")]
        node = sums[0] if sums else None
    return links


def _weight(value: Any, depth: int = 0) -> int:
    """A tensor with a graph outweighs any other item; plain numbers weigh nothing."""
    kind = type(value)
    if _is_tensor(value):
        return 1 << 60 if value.requires_grad else int(value.numel() * value.element_size())
    if kind.__name__ == "ndarray":
        return int(value.nbytes)
    if kind in (str, bytes, bytearray):
        return len(value) if len(value) > 1_000 else 0
    if depth < 3 and kind.__module__ in ("builtins", "collections"):
        items = value.values() if issubclass(kind, dict) else value
        if issubclass(kind, (list, tuple, deque, dict)):
            latest = list(islice(reversed(items), 8))
            return max((_weight(item, depth + 1) for item in latest), default=0)
    return 0 if kind in (int, float, bool, type(None)) else 1


def _line_that_adds(variable: _Variable) -> tuple[str, int] | None:
    import ast
    import linecache

    wanted = variable.name.rpartition(".")[2]

    def names_it(node: ast.AST) -> bool:
        return any(
            wanted in (getattr(part, "id", 0), getattr(part, "attr", 0), getattr(part, "value", 0))
            for part in ast.walk(node)
        )

    def adds(node: ast.AST) -> bool:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            return node.func.attr in _ADDERS and names_it(node.func.value)
        if isinstance(node, ast.Assign) and any(map(names_it, node.targets)):
            return isinstance(node.targets[0], ast.Subscript) or names_it(node.value)
        return isinstance(node, ast.AugAssign) and names_it(node.target)

    places: list[tuple[str, int]] = []
    for file in dict.fromkeys(code.co_filename for code in variable.scopes):
        try:
            tree = ast.parse("".join(linecache.getlines(file)))
        except SyntaxError:
            continue
        places += sorted(
            (file, getattr(node, "lineno", 0)) for node in ast.walk(tree) if adds(node)
        )
    for code in variable.scopes:
        lines = {(code.co_filename, line) for _, _, line in code.co_lines()}
        if inside := [place for place in places if place in lines]:
            return inside[0]
    return places[0] if places else None
