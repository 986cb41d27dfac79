"""Matrix work in bfloat16, with weights and sums left in float32."""

from collections.abc import Iterator

from opscope.tuning.evidence import Evidence
from opscope.tuning.remedies import bfloat16
from opscope.tuning.remedy import Proposal, in_owner, remedy


@remedy("bfloat16-autocast", "precision")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    calls = [c for c in evidence.model_calls if c.model.dtype in ("float32", "float64")]
    if not calls or any(call.autocast for call in calls):
        return
    saving = bfloat16.saving(evidence)
    if evidence.survey.owner == "trainer":
        changes = in_owner(evidence, bf16="True")
    elif evidence.survey.owner == "lightning":
        changes = in_owner(evidence, precision='"bf16-mixed"')
    else:
        changes = [edit for call in calls for edit in bfloat16.under_autocast(evidence, call)]
    yield Proposal(edits=changes, saving=saving)
