"""Thread counts for the frameworks whose source isn't edited."""

from collections.abc import Iterator

from opscope.tuning.evidence import Evidence
from opscope.tuning.remedy import Proposal, remedy

_VARIABLES = {"tensorflow": "TF_NUM_INTRAOP_THREADS"}


@remedy("thread-settings", "rounding")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    if not evidence.run.survey:
        framework = evidence.profile.run.framework if evidence.profile else None
        variable = _VARIABLES.get(framework or "", "OMP_NUM_THREADS")
        yield Proposal(environment={variable: "1"}, saving=0.04)
