"""The gradient of each `x[t]` is as large as all of `x`. Split once, they are stacked once."""

from collections.abc import Iterator

import libcst as cst

from opscope.tuning.editing import edits
from opscope.tuning.editing.source import Source
from opscope.tuning.editing.syntax import code, is_code, last_name
from opscope.tuning.evidence import Evidence
from opscope.tuning.remedy import Proposal, remedy


@remedy("unbind", "rounding")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    changes = []
    for source in evidence.sources.values():
        for item in source.all(cst.Subscript):
            found = _indexing_in_loop(source, item)
            if found and evidence.share_at(source, item, "SelectBackward"):
                loop, axis, index = found
                pieces = source.fresh_name(f"{code(item.value)}_steps")
                split = f"{pieces} = {code(item.value)}.unbind({axis})"
                changes.append(edits.before(source, loop, split))
                changes.append(edits.replace(source, item, f"{pieces}[{index}]"))
    if changes and evidence.run.trains:
        yield Proposal(edits=changes, saving=0.4 if evidence.found("slow-backward") else 0.08)


def _indexing_in_loop(source: Source, item: cst.Subscript) -> tuple[cst.CSTNode, int, str] | None:
    """The statement that loops, the axis and the loop's variable."""
    axes = [(axis, each) for axis, each in enumerate(item.slice) if not is_code(each.slice, ":")]
    if not isinstance(item.value, cst.Name) or len(axes) != 1:
        return None
    axis, index = axes[0][0], code(axes[0][1].slice)
    for outer in source.ancestors(item):
        head = outer if isinstance(outer, cst.For) else getattr(outer, "for_in", None)
        if head and is_code(head.target, index) and last_name(head.iter) in ("range", "reversed"):
            loop = outer if outer is head else source.statement(outer) or _looping(source, outer)
            return (loop, axis, index) if loop and _only_read(source, item.value, loop) else None
    return None


def _looping(source: Source, values: cst.CSTNode) -> cst.For | None:
    """The loop that goes through these values."""
    loop = source.enclosing(values, cst.For)
    return loop if loop and loop.iter in (values, *source.ancestors(values)) else None


def _only_read(source: Source, name: cst.Name, loop: cst.CSTNode) -> bool:
    targets = [each.target for each in source.all(cst.AssignTarget, loop)]
    targets += [each.target for each in source.all(cst.AugAssign, loop)]
    called = [
        each.func for each in source.all(cst.Call, loop) if isinstance(each.func, cst.Subscript)
    ]
    return not any(source.uses(name.value, each) for each in [*targets, *called])
