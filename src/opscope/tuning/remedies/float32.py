"""float64 is seldom meant: it comes in with NumPy's arrays."""

from collections.abc import Iterator

import libcst as cst

from opscope.tuning.editing import edits
from opscope.tuning.editing.syntax import is_code, positional, receiver
from opscope.tuning.evidence import Evidence
from opscope.tuning.remedy import Proposal, remedy


@remedy("float32", "precision")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    if not any(model.dtype == "float64" for model in evidence.models):
        return
    made = [found[1] for model in evidence.models if (found := evidence.at(model.made))]
    changes = []
    for source, call in evidence.calls("double"):
        if receiver(call) in made:
            changes.append(edits.change(source, call, receiver))
        elif isinstance(call.func, cst.Attribute):
            changes.append(edits.replace(source, call.func.attr, "float"))
    for source in evidence.sources.values():
        for each in source.all(cst.Attribute):
            if is_code(each, "torch.float64", "torch.double"):
                changes.append(edits.replace(source, each.attr, "float32"))
            elif is_code(each, "torch.DoubleTensor"):
                changes.append(edits.replace(source, each.attr, "FloatTensor"))
    changed = {edit.node for edit in changes}
    for source, call in filter(None, map(evidence.at, evidence.survey.float64_data)):
        method = source.parent(call)
        cast = isinstance(method, cst.Attribute) and method.attr.value in (
            "double",
            "float",
            "long",
        )
        if not cast and changed.isdisjoint(source.all(cst.Name, call)):
            changes.append(edits.suffix(source, call, ".float()"))
    yield Proposal(edits=changes, saving=0.5)

    # Data may also come from a library, or from a loader's workers.
    sites = filter(None, (evidence.at(c.at) for c in evidence.model_calls if c.float_input))
    casts = [edits.suffix(s, value, ".float()") for s, c in sites for value in positional(c)[:1]]
    if casts:
        yield Proposal(edits=changes + casts, saving=0.5)
