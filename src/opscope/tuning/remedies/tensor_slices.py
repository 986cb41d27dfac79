"""A loader fetches items one by one and stacks them. Tensors can be indexed by a whole batch."""

from collections.abc import Iterator
from functools import partial

import libcst as cst

from opscope.tuning.editing import edits
from opscope.tuning.editing.edits import Edit
from opscope.tuning.editing.source import Source
from opscope.tuning.editing.syntax import (
    argument,
    code,
    is_code,
    last_name,
    with_arguments,
    with_keyword,
    without_keywords,
)
from opscope.tuning.evidence import Evidence
from opscope.tuning.remedies import loaders
from opscope.tuning.remedy import Proposal, remedy


@remedy("tensor-slices", "identical")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    plain = [loader for loader in loaders.used(evidence) if loader.of_tensors and loader.batch_size]
    if not plain or not (share := loaders.waiting(evidence, plain)):
        return
    changes: list[Edit] = []
    for source, call in filter(None, dict.fromkeys(evidence.at(each.made) for each in plain)):
        changes += _sliced(source, call, len(changes))
    yield Proposal(edits=changes, saving=0.8 * share)


def _sliced(source: Source, call: cst.Call, others: int) -> Iterator[Edit]:
    dataset, line = argument(call, "dataset", 0), source.statement(call)
    target = source.target(call)
    reads_size = target and f"{code(target)}.batch_size".encode() in source.text
    if last_name(call) != "DataLoader" or not dataset or not line or reads_size:
        return
    if (
        not argument(call, "batch_size", 1)
        or argument(call, "sampler")
        or argument(call, "generator")
    ):
        return
    name = code(dataset)
    if not isinstance(dataset, cst.Name | cst.Attribute):
        stem = last_name(target).replace("loader", "").replace("dl", "").strip("_")
        name = source.fresh_name(f"{stem}_dataset".lstrip("_") if target else f"dataset{others}")
        yield edits.before(source, line, f"{name} = {code(dataset)}")
        yield edits.replace(source, dataset, name)
    prefix = code(call.func).removesuffix("DataLoader")
    shuffle = argument(call, "shuffle", 2)
    order = f"range(len({name}))"
    if shuffle and not is_code(shuffle, "False"):
        shuffled = f"{prefix}RandomSampler({name})"
        order = (
            shuffled if is_code(shuffle, "True") else f"{shuffled} if {code(shuffle)} else {order}"
        )
    for needed in ("BatchSampler", "RandomSampler") if not prefix else ():
        if needed in f"BatchSampler {order}":
            yield from edits.imported(source, "torch.utils.data", needed)
    yield edits.change(source, call, partial(_with_batch_sampler, f"{prefix}BatchSampler({order}"))


def _with_batch_sampler(start: str, call: cst.Call) -> cst.Call:
    size, drop_last = argument(call, "batch_size", 1), argument(call, "drop_last")
    assert size
    sampler = f"{start}, {code(size)}, drop_last={code(drop_last) if drop_last else False})"
    call = with_arguments(call, [call.args[0], *(a for a in call.args[1:] if a.keyword or a.star)])
    call = without_keywords(call, "shuffle", "drop_last")
    return with_keyword(with_keyword(call, "batch_size", "None"), "sampler", sampler)
