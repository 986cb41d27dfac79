"""Turns `softmax(q @ k.T * scale) @ v`, over however many lines, into one call.

The statements of a block are followed in order, noting which names hold the scores.
"""

import re
from collections.abc import Iterator, Sequence

import libcst as cst
from msgspec import Struct
from msgspec.structs import replace

from opscope.tuning.editing import edits
from opscope.tuning.editing.edits import Edit
from opscope.tuning.editing.source import Source
from opscope.tuning.editing.syntax import (
    argument,
    code,
    is_code,
    last_name,
    operand,
    positional,
    receiver,
)
from opscope.tuning.evidence import Evidence
from opscope.tuning.remedy import Proposal, remedy

_LAST_TWO = ("-2,-1", "-1,-2", "1,2", "2,1", "2,3", "3,2")
_HUGE_NEGATIVE = re.compile(r"-.*inf|-1(\.0?)?e\+?(0?[4-9]|[1-9]\d)$|-10000|finfo.*min")
_MODULES = ("torch", "F", "nn.functional", "torch.nn.functional")


class Scores(Struct, frozen=True):
    query: str
    key: str
    scale: str = ""
    mask: str = ""
    causal: bool = False
    normalised: bool = False
    dropout: str = ""
    statements: tuple[cst.CSTNode, ...] = ()  # that compute nothing else


@remedy("fused-attention", "rounding")
def propose(evidence: Evidence) -> Iterator[Proposal]:
    blocks = {
        block: source
        for source, call in evidence.calls("softmax")
        if (block := source.enclosing(call, cst.IndentedBlock)) and evidence.share_at(source, call)
    }
    saving = 0.3 * sum(evidence.share_at(source, block) for block, source in blocks.items())
    changes = [
        edit for block, source in blocks.items() for edit in _Block(source).fused(block.body)
    ]
    if changes:
        yield Proposal(edits=changes, saving=saving)


class _Block:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._held: dict[str, Scores] = {}

    def fused(self, statements: Sequence[cst.BaseStatement]) -> Iterator[Edit]:
        for statement in statements:
            for node in self._source.all(cst.BaseExpression, statement):  # type: ignore[type-abstract]
                factors = _factors(node)
                scores = factors and self._scores(factors[0])
                if factors and scores and scores.normalised and self._is_private(scores, node):
                    yield edits.replace(self._source, node, self._call(scores, code(factors[1])))
                    yield from (edits.remove(self._source, each) for each in scores.statements)
                    if scores.statements:
                        yield edits.comments_from(self._source, scores.statements[0], statement)
                    self._held.clear()
                    break
            else:
                self._follow(statement)

    def _follow(self, statement: cst.BaseStatement) -> None:
        line, condition = statement, None
        if isinstance(statement, cst.If) and not statement.orelse and len(statement.body.body) == 1:
            line, condition = statement.body.body[0], code(statement.test)  # type: ignore[assignment]
        first = line.body[0] if isinstance(line, cst.SimpleStatementLine) else None
        if isinstance(first, cst.Assign):
            name, scores = code(first.targets[0].target), self._scores(first.value)
        elif isinstance(first, cst.Expr) and last_name(first.value) == "masked_fill_":
            name, scores = code(first.value).partition(".")[0], self._scores(first.value)
        else:
            return
        if scores and condition:
            earlier = self._held.get(name)
            masks = earlier and scores.mask != earlier.mask
            mask = f"{scores.mask} if {condition} else None"
            scores = replace(scores, mask=mask, causal=False) if masks else None
        if scores and name.isidentifier():
            self._held[name] = replace(scores, statements=(*scores.statements, statement))
        else:
            # What the scores were made of must still be the same when they are used.
            self._held = {
                key: held
                for key, held in self._held.items()
                if set(re.findall(r"\w+", name)).isdisjoint(
                    re.findall(r"\w+", f"{key} {held.query} {held.key} {held.scale} {held.mask}")
                )
            }

    def _scores(self, node: cst.BaseExpression) -> Scores | None:
        if isinstance(node, cst.Name):
            return self._held.get(node.value)
        if (factors := _factors(node)) and (key := _transposed(factors[1])):
            return None if self._scores(factors[0]) else Scores(code(factors[0]), code(key))
        if isinstance(node, cst.BinaryOperation):
            return self._scaled(node)
        if not isinstance(node, cst.Call):
            return None
        given = _operands(node)
        scores = self._scores(given[0]) if given else None
        if scores is None:
            return self._dropped(node)
        name = last_name(node)
        if name == "softmax" and not scores.normalised:
            last_axis = is_code(argument(node, "dim") or [*given, None][1], "-1")
            return replace(scores, normalised=True) if last_axis else None
        if name.startswith("masked_fill") and len(given) == 3 and not scores.normalised:
            hides = _HUGE_NEGATIVE.search(code(given[2])) and not scores.mask
            return (
                replace(scores, mask=_opposite(given[1]), causal=self._is_causal(given[1]))
                if hides
                else None
            )
        return self._dropped(node)

    def _scaled(self, node: cst.BinaryOperation) -> Scores | None:
        scores, other = self._scores(node.left), node.right
        if not scores or scores.mask or scores.normalised:
            return None
        if isinstance(node.operator, cst.Add):
            return replace(scores, mask=code(other))
        if scores.scale or not isinstance(node.operator, cst.Multiply | cst.Divide):
            return None
        divides = isinstance(node.operator, cst.Divide)
        bare = code(other.with_changes(lpar=[], rpar=[]))
        return replace(scores, scale=f"1 / {operand(other)}" if divides else bare)

    def _dropped(self, call: cst.Call) -> Scores | None:
        given = positional(call)
        scores = self._scores(given[0]) if given else None
        if not scores or not scores.normalised or scores.dropout:
            return None
        if any(last_name(value) == "Dropout" for value in self._source.assigned(call.func)):
            return replace(scores, dropout=f"{code(call.func)}.p if self.training else 0.0")
        rate, training = argument(call, "p", 1), argument(call, "training", 2)
        if last_name(call) == "dropout" and rate and training:
            return replace(scores, dropout=f"{code(rate)} if {code(training)} else 0.0")
        return None

    def _is_causal(self, hidden: cst.BaseExpression) -> bool:
        """It must come from one triangle, made on the spot or kept in a buffer."""
        source = self._source
        origins = [code(hidden)]
        for each in [*source.all(cst.Attribute, hidden), *source.all(cst.Name, hidden)]:
            origins += map(code, source.assigned(each))
            buffers = source.calls("register_buffer")
            origins += [
                code(c) for c in buffers if is_code(c.args[0].value, f'"{last_name(each)}"')
            ]
        text = " ".join(origins)
        triangle = "tril(" in text if _opposite(hidden)[0] != "~" else "triu(" in text
        return triangle and not re.search("[&|]", text)

    def _is_private(self, scores: Scores, product: cst.CSTNode) -> bool:
        """Weights that are returned or kept must still be computed."""
        source = self._source
        ours = [*scores.statements, product]
        names = [name for name, held in self._held.items() if held.statements[-1] in ours]
        return all(
            any(each in ours for each in source.ancestors(use))
            for name in names
            for use in source.uses(name, source.scope(product))
        )

    def _call(self, scores: Scores, value: str) -> str:
        options = {
            "attn_mask": "" if scores.causal else scores.mask,
            "dropout_p": scores.dropout,
            "is_causal": "True" if scores.causal else "",
            "scale": scores.scale or "1.0",
        }
        given = [scores.query, scores.key, value, *(f"{k}={v}" for k, v in options.items() if v)]
        has_alias = any(self._source.uses("F", line) for line in self._source.imports)
        module = "F" if has_alias else "torch.nn.functional"
        return f"{module}.scaled_dot_product_attention({', '.join(given)})"


def _operands(call: cst.Call) -> list[cst.BaseExpression]:
    """Alike for `torch.f(a, b)` and `a.f(b)`."""
    owner = receiver(call)
    return (
        positional(call) if not owner or is_code(owner, *_MODULES) else [owner, *positional(call)]
    )


def _factors(node: cst.CSTNode) -> list[cst.BaseExpression] | None:
    if isinstance(node, cst.BinaryOperation) and isinstance(node.operator, cst.MatrixMultiply):
        return [node.left, node.right]
    if isinstance(node, cst.Call) and last_name(node) in ("matmul", "bmm"):
        return given if len(given := _operands(node)) == 2 else None
    return None


def _transposed(node: cst.BaseExpression) -> cst.BaseExpression | None:
    if isinstance(node, cst.Attribute) and node.attr.value == "mT":
        return node.value
    if isinstance(node, cst.Call) and last_name(node) == "transpose":
        tensor, *axes = _operands(node)
        return tensor if ",".join(map(code, axes)) in _LAST_TWO else None
    return None


def _opposite(hidden: cst.BaseExpression) -> str:
    """`masked_fill` marks what is hidden, and the fused call what is seen."""
    if isinstance(hidden, cst.UnaryOperation) and isinstance(hidden.operator, cst.BitInvert):
        return code(hidden.expression)
    if isinstance(hidden, cst.Comparison) and is_code(hidden.comparisons[0], "==0"):
        return f"{code(hidden.left)} != 0"
    return f"~{operand(hidden)}"
