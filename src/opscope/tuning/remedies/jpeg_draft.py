"""A JPEG that is to be shrunk can be decoded at a half, a quarter or an eighth of its size."""

from collections.abc import Iterator

import libcst as cst

from opscope.tuning.editing import edits
from opscope.tuning.editing.edits import Edit
from opscope.tuning.editing.source import Source
from opscope.tuning.editing.syntax import argument, code, is_code, last_name, receiver
from opscope.tuning.evidence import Evidence
from opscope.tuning.remedy import Proposal, remedy


@remedy("jpeg-draft", "precision")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    changes = [
        edit
        for source, call in evidence.calls("open")
        if last_name(receiver(call)) == "Image" and b".draft(" not in source.text
        for edit in _drafted(source, call)
    ]
    in_models = evidence.share_of_run(sum(call.ns for call in evidence.survey.calls))
    if changes:
        caution = "Pixels differ slightly from those of a full decoding."
        yield Proposal(edits=changes, saving=max(0.1, (1 - in_models) / 2), caution=caution)


def _drafted(source: Source, opening: cst.Call) -> Iterator[Edit]:
    line, scope = source.statement(opening), source.scope(opening)
    # Only a fixed size will do, and nothing that counts in the original's pixels.
    resizes = [call for call in source.all(cst.Call, scope) if last_name(call) == "resize"]
    measures = {last_name(each) for each in source.all(cst.Attribute, scope)}
    size = argument(resizes[0], "size", 0) if len(resizes) == 1 else None
    if not line or not size or measures & {"crop", "size", "width", "height"}:
        return
    if source.enclosing(opening, cst.BaseComp):  # type: ignore[type-abstract]
        return
    target = source.target(opening)
    name = code(target) if target else source.fresh_name("image")
    draft = f"{name}.draft({source.quoted('RGB')}, {code(size)})"
    if target and source.alone(opening):
        yield edits.after(source, line, draft)
        return
    if any(is_code(each, name) and each is not target for each in source.all(cst.Name, line)):
        return
    yield edits.before(source, line, f"{name} = {code(opening)}")
    yield edits.before(source, line, draft)
    yield edits.replace(source, opening, name)
