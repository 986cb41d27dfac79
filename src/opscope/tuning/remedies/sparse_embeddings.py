"""Updates only the rows that a batch used. Momentum and weight decay then skip the other rows."""

from collections.abc import Iterator

import libcst as cst

from opscope.tuning.editing import edits
from opscope.tuning.editing.edits import Edit
from opscope.tuning.editing.source import Source
from opscope.tuning.editing.syntax import argument, code, last_name, receiver
from opscope.tuning.evidence import Evidence
from opscope.tuning.remedy import Proposal, remedy


@remedy("sparse-embeddings", "training")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    tables = list(evidence.calls("Embedding", "EmbeddingBag"))
    dense = evidence.found("dense-embedding") or any(
        finding.rule == "slow-backward" and "embedding" in " ".join(finding.subjects).lower()
        for finding in evidence.findings
    )
    if not (tables and (dense or evidence.insisted)):
        return
    changes = [edits.keyword(*found, "sparse", "True") for found in tables]
    for optimizer in evidence.survey.optimizers:
        if optimizer.name not in ("SGD", "Adagrad") and (found := evidence.at(optimizer.made)):
            changes += _second_optimizer(*found)
    yield Proposal(edits=changes, saving=0.6)


def _second_optimizer(source: Source, call: cst.Call) -> Iterator[Edit]:
    weights, first, line = argument(call, "params", 0), source.target(call), source.statement(call)
    if not (isinstance(weights, cst.Call) and first and line and (model := receiver(weights))):
        return
    tables, second = source.fresh_name("tables"), f"{code(first)}_sparse"
    sparse = f"getattr(m, {source.quoted('sparse')}, False)"
    yield edits.before(
        source, line, f"{tables} = [m.weight for m in {code(model)}.modules() if {sparse}]"
    )
    yield edits.replace(source, weights, f"[p for p in {code(weights)} if p not in set({tables})]")
    rate = argument(call, "lr", 1)
    options = f", lr={code(rate)}" if rate else ""
    yield edits.after(source, line, f"{second} = torch.optim.SparseAdam({tables}{options})")
    for use in source.calls("step", "zero_grad"):
        owner = receiver(use)
        if owner and code(owner) == code(first) and (statement := source.alone(use)):
            yield edits.after(source, statement, f"{second}.{last_name(use)}()")
