"""`Module.compile` works in place, so checkpoints keep their keys."""

from collections.abc import Iterator

import libcst as cst

from opscope.tuning.editing import edits
from opscope.tuning.editing.edits import Edit
from opscope.tuning.editing.syntax import code
from opscope.tuning.evidence import Evidence
from opscope.tuning.observed import Model
from opscope.tuning.remedy import Proposal, Unfit, in_owner, remedy
from opscope.units import percent

_MOST_IN_PRODUCTS = 0.6  # beyond it, a minute of compiling is better spent on other trials


@remedy("compile", "rounding")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    models = evidence.models
    if not models or evidence.survey.compiled or any(model.compiled for model in models):
        return
    in_products = evidence.share_in_products
    if in_products > _MOST_IN_PRODUCTS and not (evidence.on_gpu or evidence.insisted):
        raise Unfit(
            f"it can't speed up the matrix work, {percent(in_products, 0)} of the ops' time"
        )
    if evidence.survey.owner == "trainer":
        changes = in_owner(evidence, torch_compile="True")
    else:
        changes = [edit for model in models for edit in _compiled(evidence, model)]
    yield Proposal(edits=changes, saving=0.1, compiles=True)


def _compiled(evidence: Evidence, model: Model) -> Iterator[Edit]:
    places = list(filter(None, [evidence.at(model.made)]))
    # A function may return the model, to be named elsewhere.
    callers = (evidence.at(call.at) for call in evidence.model_calls if call.model == model)
    values = [(s, value) for s, call in filter(None, callers) for value in s.assigned(call.func)]
    for source, value in [*places, *values]:
        target, line = source.target(value), source.statement(value)
        is_argument = source.enclosing(value, cst.Arg)  # then the name is for something else
        if target and line and not is_argument:
            yield edits.after(source, line, f"{code(target)}.compile()")
            return
