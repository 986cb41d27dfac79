"""`MultiheadAttention` returns its weights by default, which rules out the fused kernels."""

from collections.abc import Iterator

import libcst as cst

from opscope.tuning.editing import edits
from opscope.tuning.editing.source import Source
from opscope.tuning.editing.syntax import argument, is_code, last_name
from opscope.tuning.evidence import Evidence
from opscope.tuning.remedy import Proposal, remedy


@remedy("no-attention-weights", "rounding")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    if not any("MultiheadAttention" in model.layers for model in evidence.models):
        return
    calls = [
        (source, call)
        for source, call in evidence.calls()
        if _weights_unused(source, call) and not is_code(argument(call, "need_weights"), "False")
        if _is_attention(source, call.func)
    ]
    if calls:
        changes = [edits.keyword(*found, "need_weights", "False") for found in calls]
        yield Proposal(edits=changes, saving=0.3 * sum(evidence.share_at(*each) for each in calls))


def _is_attention(source: Source, layer: cst.BaseExpression) -> bool:
    values = source.assigned(layer.value if isinstance(layer, cst.Subscript) else layer)
    for loop in source.all(cst.For):  # over a list of layers
        if isinstance(layer, cst.Name) and source.uses(layer.value, loop.target):
            values += [
                v for each in source.all(cst.Attribute, loop.iter) for v in source.assigned(each)
            ]
    made = (call for value in values for call in source.all(cst.Call, value))
    return any(last_name(call) == "MultiheadAttention" for call in made)


def _weights_unused(source: Source, call: cst.Call) -> bool:
    parent = source.parent(call)
    if isinstance(parent, cst.Subscript):
        return is_code(parent.slice[0], "0")
    pair = parent.targets[0].target if isinstance(parent, cst.Assign) else None
    if not isinstance(pair, cst.Tuple) or len(pair.elements) != 2:
        return False
    name = pair.elements[1].value
    return isinstance(name, cst.Name) and (
        name.value == "_" or len(source.uses(name.value, source.scope(call))) == 1
    )
