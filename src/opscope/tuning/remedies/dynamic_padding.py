"""Pads each batch to its longest text, not to the longest that is allowed."""

from collections.abc import Iterator
from statistics import fmean

from opscope.tuning.editing import edits
from opscope.tuning.editing.syntax import argument, code, is_code, last_name
from opscope.tuning.evidence import Evidence
from opscope.tuning.remedy import Proposal, remedy

_COLLATOR = "DataCollatorWithPadding"


@remedy("dynamic-padding", "rounding")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    padded = [
        (source, call)
        for source, call in evidence.calls()
        if is_code(argument(call, "padding"), '"max_length"')
    ]
    shares = [share for call in evidence.model_calls for share in call.padding]
    saving = 0.8 * fmean(shares or [0.3])
    if not padded or (saving < 0.04 and not evidence.insisted):
        return
    tokenizer = padded[0][1].func
    collating = [(found, "data_collator") for found in evidence.calls("Trainer")]
    if evidence.survey.owner != "trainer":
        made = dict.fromkeys(evidence.at(loader.made) for loader in evidence.survey.loaders)
        collating = [(found, "collate_fn") for found in made if found]
    if collating and not any(argument(call, name) for (_, call), name in collating):
        changes = [edits.no_keyword(source, call, "padding") for source, call in padded]
        for (source, call), name in collating:
            known = code(tokenizer) if source.assigned(tokenizer) else ""
            known = last_name(tokenizer) if source.uses(last_name(tokenizer)) else known
            changes.append(edits.keyword(source, call, name, f"{_COLLATOR}({known})"))
        for source in dict.fromkeys(source for (source, _), _ in collating):
            changes += edits.imported(source, "transformers", _COLLATOR)
        yield Proposal(edits=changes, saving=saving)
    longest = [edits.keyword(s, call, "padding", s.quoted("longest")) for s, call in padded]
    yield Proposal(edits=longest, saving=saving)
