"""Twice the batch spreads each step's fixed costs over more items, and changes what is learned."""

from collections.abc import Iterator

import libcst as cst

from opscope.tuning.editing import edits
from opscope.tuning.editing.syntax import argument, last_name, operand
from opscope.tuning.evidence import Evidence
from opscope.tuning.remedy import Proposal, remedy

_NAMES = ("batch_size", "batchsize", "batch", "bs", "b")


@remedy("larger-batch", "training")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    if not evidence.run.trains:
        return
    made = [evidence.at(loader.made) for loader in evidence.survey.loaders[:1]]
    sizes = [(s, argument(call, "batch_size", 1)) for s, call in filter(None, made)]
    sizes += [(s, argument(c, "per_device_train_batch_size")) for s, c in evidence.owner_settings()]
    items = str(evidence.run.steps[0].items)
    for source in evidence.sources.values():
        for each in source.all(cst.Assign):
            named = last_name(each.targets[0].target).lower() in _NAMES
            if named and isinstance(each.value, cst.Integer) and each.value.value == items:
                sizes.append((source, each.value))
    for source, size in sizes:
        if size:
            literal = source.literal_behind(size)
            doubled = str(2 * literal.evaluated_value) if literal else f"2 * {operand(size)}"
            saving = 0.3 if evidence.found("small-batch") else 0.05
            yield Proposal(edits=[edits.replace(source, literal or size, doubled)], saving=saving)
            return
