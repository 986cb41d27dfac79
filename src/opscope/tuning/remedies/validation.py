"""`torch.distributions` checks every argument and sample, with several small ops each time."""

from collections.abc import Iterator

from opscope.tuning.evidence import Evidence
from opscope.tuning.remedy import Proposal, at_start, remedy


@remedy("no-validation", "identical")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    if evidence.survey.validated_distributions >= len(evidence.run.steps):
        setting = "torch.distributions.Distribution.set_default_validate_args(False)"
        caution = "A distribution no longer refuses NaN."
        yield Proposal(edits=at_start(evidence, setting), saving=0.15, caution=caution)
