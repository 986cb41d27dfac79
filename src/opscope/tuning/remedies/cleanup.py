"""Collecting garbage or emptying the GPU's cache in every step frees nothing that is needed."""

from collections.abc import Iterator

import libcst as cst

from opscope.tuning.editing import edits
from opscope.tuning.editing.syntax import is_code
from opscope.tuning.evidence import Evidence
from opscope.tuning.remedy import Proposal, remedy


@remedy("no-cleanup", "identical")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    names = ["gc.collect", *["torch.cuda.empty_cache"] * evidence.on_gpu]
    repeated = cst.For | cst.While | cst.FunctionDef
    changes = [
        edits.remove(source, line)
        for source, call in evidence.calls("collect", "empty_cache")
        if is_code(call.func, *names) and isinstance(source.parent(call), cst.Expr)
        if (line := source.alone(call))
        and any(isinstance(a, repeated) for a in source.ancestors(line))
    ]
    if changes:
        yield Proposal(edits=changes, saving=0.3, caution="Memory in cycles is now freed later.")
