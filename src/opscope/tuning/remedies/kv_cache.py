"""Without the cache, each new token reads the whole sequence again."""

from collections.abc import Iterator

from opscope.tuning.editing import edits
from opscope.tuning.evidence import Evidence
from opscope.tuning.remedy import Proposal, remedy, switched


@remedy("kv-cache", "rounding")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    generates = list(evidence.calls("generate"))
    if not evidence.may_train and (changes := switched(evidence, ["use_cache"], False)):
        yield Proposal(edits=changes, saving=0.6)
    elif generates and (evidence.found("no-kv-cache") or switched(evidence, ["use_cache"], False)):
        changes = [edits.keyword(*found, "use_cache", "True") for found in generates]
        yield Proposal(edits=changes, saving=0.4)
