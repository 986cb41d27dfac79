"""Small questions about syntax, and small changes to it."""

from collections.abc import Sequence

import libcst as cst

_BLANK = cst.Module([])
_TIGHT = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
_ATOMS = (cst.Name, cst.Attribute, cst.Call, cst.Subscript, cst.BaseNumber)


def code(node: cst.CSTNode) -> str:
    return _BLANK.code_for_node(node)


def operand(node: cst.BaseExpression) -> str:
    """As code that an operator or a method can follow."""
    return code(node) if isinstance(node, _ATOMS) or node.lpar else f"({code(node)})"


def last_name(node: cst.CSTNode | None) -> str:
    """`Adam` for `torch.optim.Adam`, and for a call of it."""
    node = node.func if isinstance(node, cst.Call) else node
    node = node.attr if isinstance(node, cst.Attribute) else node
    return node.value if isinstance(node, cst.Name) else ""


def receiver(call: cst.Call) -> cst.BaseExpression | None:
    return call.func.value if isinstance(call.func, cst.Attribute) else None


def positional(call: cst.Call) -> list[cst.BaseExpression]:
    return [arg.value for arg in call.args if not (arg.keyword or arg.star)]


def argument(call: cst.Call, name: str, position: int | None = None) -> cst.BaseExpression | None:
    for arg in call.args:
        if arg.keyword and arg.keyword.value == name:
            return arg.value
    given = positional(call)
    return given[position] if position is not None and position < len(given) else None


def is_code(node: cst.CSTNode | None, *texts: str) -> bool:
    """Whatever its spaces and kind of quotes."""
    return node is not None and code(node).replace(" ", "").replace("'", '"') in texts


def with_keyword(call: cst.Call, name: str, value: str) -> cst.Call:
    new, args = cst.parse_expression(value), list(call.args)
    for index, arg in enumerate(args):
        if arg.keyword and arg.keyword.value == name:
            args[index] = arg.with_changes(value=new)
            return call.with_changes(args=args)
    added = cst.Arg(new, cst.Name(name), _TIGHT)
    if args:
        # The new last argument ends as the old one did, which now ends as its neighbours do.
        last = args[-1]
        added = added.with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg)
        breaks = [
            arg.comma.whitespace_after for arg in args[:-1] if isinstance(arg.comma, cst.Comma)
        ]
        space: cst.BaseParenthesizableWhitespace = cst.SimpleWhitespace(" ")
        before = [call.whitespace_before_args, *breaks]
        if all(isinstance(each, cst.ParenthesizedWhitespace) for each in before):
            space = before[-1].with_changes(first_line=cst.TrailingWhitespace(), empty_lines=[])
            ending = last.comma.whitespace_after if isinstance(last.comma, cst.Comma) else None
            if isinstance(ending, cst.ParenthesizedWhitespace):  # its comment stays with it
                bare = ending.with_changes(first_line=cst.TrailingWhitespace())
                added = added.with_changes(comma=cst.Comma(whitespace_after=bare))
                space = space.with_changes(first_line=ending.first_line)
        args[-1] = last.with_changes(
            comma=cst.Comma(whitespace_after=space), whitespace_after_arg=cst.SimpleWhitespace("")
        )
    return call.with_changes(args=[*args, added])


def without_keywords(call: cst.Call, *names: str) -> cst.Call:
    return with_arguments(
        call, [arg for arg in call.args if not (arg.keyword and arg.keyword.value in names)]
    )


def with_arguments(call: cst.Call, args: Sequence[cst.Arg]) -> cst.Call:
    """Some of its own, ending as the call did."""
    if args and call.args:
        last = call.args[-1]
        ending = {"comma": last.comma, "whitespace_after_arg": last.whitespace_after_arg}
        args = [*args[:-1], args[-1].with_changes(**ending)]
    return call.with_changes(args=args)
