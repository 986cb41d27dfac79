"""What the remedies for loaders share."""

from collections.abc import Iterator

from opscope.tuning.editing import edits
from opscope.tuning.editing.edits import Edit
from opscope.tuning.editing.syntax import code, last_name
from opscope.tuning.evidence import Evidence
from opscope.tuning.observed import Loader
from opscope.tuning.remedy import in_owner

_LEAST_WAIT = 0.04


def waiting(evidence: Evidence, loaders: list[Loader]) -> float:
    """The share of the run, or 0 if that is too little to try for."""
    share = evidence.share_of_run(sum(loader.wait_ns for loader in loaders))
    return share if share >= _LEAST_WAIT or evidence.insisted else 0.0


def used(evidence: Evidence) -> list[Loader]:
    return [loader for loader in evidence.survey.loaders if loader.batches]


def with_options(evidence: Evidence, loaders: list[Loader], **options: str) -> Iterator[Edit]:
    for found in dict.fromkeys(evidence.at(loader.made) for loader in loaders):
        if found and "loader" in last_name(found[1]).lower():
            yield from (edits.keyword(*found, name, value) for name, value in options.items())
        elif evidence.survey.owner == "trainer":
            yield from in_owner(evidence, **{f"dataloader_{k}": v for k, v in options.items()})


def changes_by_epoch(evidence: Evidence) -> bool:
    """Persistent workers keep the dataset as it was when they started."""
    return any("sampler" not in code(call.func).lower() for _, call in evidence.calls("set_epoch"))
