"""Seeds a program alike in every trial, and can take chance out of dropout and shuffling."""

from __future__ import annotations

import sys
from functools import partial
from itertools import count
from typing import Any
from zlib import crc32

from ..imports import ImportWatcher
from ..real import getenv

_SEED = 1729
_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")


def seed_on_import(imports: ImportWatcher) -> None:
    seed = _SEED + int(getenv("RANK") or 0)
    entropy = count(seed)

    def numpy() -> None:
        sys.modules["numpy.random"].seed(seed)
        # Where `default_rng()` and Gymnasium's environments get a seed if they are given none.
        generators: Any = sys.modules.get("numpy.random.bit_generator")
        if generators:
            generators.randbits = lambda bits: next(entropy)

    def tensorflow() -> None:
        if module := getattr(sys.modules["tensorflow"], "random", None):
            module.set_seed(seed)

    imports.after("random", lambda: sys.modules["random"].seed(seed))
    imports.after("numpy.random", numpy)
    imports.after("torch", lambda: getattr(sys.modules["torch"], "manual_seed", int)(seed))
    imports.after("paddle", lambda: getattr(sys.modules["paddle"], "seed", int)(seed))
    imports.after("tensorflow", tensorflow)


def reseed(torch: Any, seed: int) -> None:
    for generator in _generators(torch):
        generator.manual_seed(seed)
    for name in ("random", "numpy.random"):
        if name in sys.modules:
            sys.modules[name].seed(seed)


def fingerprint(torch: Any) -> int:
    """Of the global generators' states."""
    states = [bytes(generator.get_state().tolist()) for generator in _generators(torch)]
    if "random" in sys.modules:
        states.append(str(hash(sys.modules["random"].getstate()[1])).encode())
    if "numpy.random" in sys.modules:
        _, key, position, *_ = sys.modules["numpy.random"].get_state()
        states += [key.tobytes(), str(position).encode()]
    return crc32(b"".join(states))


def _generators(torch: Any) -> list[Any]:
    return [torch.default_generator, *torch.cuda.default_generators]


class WithoutChance:
    """Dropout becomes a plain factor and every shuffle the same, so that two programs that draw
    their random numbers differently can still be compared figure by figure."""

    def __init__(self, torch: Any) -> None:
        self.dropped = 0.0  # elements that dropout would have zeroed
        self.counting = True
        functional = torch.nn.functional
        for name in _DROPOUTS:
            setattr(functional, name, self._dropout)
        attention = functional.scaled_dot_product_attention
        functional.scaled_dot_product_attention = partial(self._attention, attention)
        randperm = torch.randperm

        def same_order(n: int, *, generator: Any = None, device: Any = None, **options: Any) -> Any:
            order = randperm(n, generator=torch.Generator().manual_seed(n), device="cpu", **options)
            return order.to(device) if device else order

        torch.randperm = same_order

    def _dropout(
        self, input: Any, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Any:
        if not (training and p):
            return input
        self.dropped += self.counting * p * input.numel()
        return input.mul_(1 - p) if inplace else input * (1 - p)

    def _attention(
        self,
        attention: Any,
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        *more: Any,
        **options: Any,
    ) -> Any:
        self.dropped += self.counting * dropout_p * query.shape[:-1].numel() * key.shape[-2]
        return attention(query, key, value, attn_mask, 0.0, *more, **options) * (1 - dropout_p)
