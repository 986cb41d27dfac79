"""One pass over each weight in place of several, or one call for all the weights."""

from collections.abc import Iterator

from opscope.tuning.editing import edits
from opscope.tuning.evidence import Evidence
from opscope.tuning.remedy import Proposal, in_owner, remedy

_LEAST_SHARE = 0.03


@remedy("fused-optimizer", "rounding")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    unfused = [each for each in evidence.survey.optimizers if not each.fused]
    share = evidence.share_of_phase("optimizer")
    if not unfused or (share is not None and share < _LEAST_SHARE and not evidence.insisted):
        return
    saving = 0.7 * (share or 0.1)
    own = [
        (each, found)
        for each in unfused
        if each.made and each.made.direct
        if (found := evidence.at(each.made))
    ]
    if not own and evidence.survey.owner == "trainer" and unfused[0].name == "AdamW":
        yield Proposal(edits=in_owner(evidence, optim='"adamw_torch_fused"'), saving=saving)
    for option, other in (("fused", "foreach"), ("foreach", "fused")):
        changes = []
        for optimizer, (source, call) in own:
            if option in optimizer.options and not getattr(optimizer, option):
                changes.append(edits.no_keyword(source, call, other))
                changes.append(edits.keyword(source, call, option, "True"))
        if changes:
            yield Proposal(edits=changes, saving=saving)
