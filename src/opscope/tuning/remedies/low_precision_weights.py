"""Weights that aren't trained can be kept in bfloat16, which halves what each call reads."""

from collections.abc import Iterator

from opscope.tuning.editing import edits
from opscope.tuning.editing.edits import Edit
from opscope.tuning.evidence import Evidence
from opscope.tuning.remedies import bfloat16
from opscope.tuning.remedy import Proposal, remedy


@remedy("bfloat16-weights", "precision")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    if plain := _cast(evidence, always_mixed=False):
        saving = 1.1 * bfloat16.saving(evidence)
        yield Proposal(edits=plain, saving=saving)
        # The model may make float32 tensors of its own, such as a mask.
        if not any(edit.kind == "inside" for edit in plain):
            yield Proposal(edits=_cast(evidence, always_mixed=True), saving=saving)


def _cast(evidence: Evidence, always_mixed: bool) -> list[Edit]:
    changes = []
    for model in (model for model in evidence.models if model.dtype == "float32"):
        untrained = not evidence.may_train or model.frozen
        if not (found := evidence.at(model.made if untrained else model.frozen_part)):
            continue
        changes.append(edits.suffix(*found, ".to(torch.bfloat16)"))
        for call in (call for call in evidence.model_calls if call.model == model):
            # Autocast joins float32 inputs and trained layers to the weights in bfloat16.
            mixed = always_mixed or call.float_input or not untrained
            cast = bfloat16.under_autocast if mixed else bfloat16.back_to_float32
            changes += cast(evidence, call)
    return changes
