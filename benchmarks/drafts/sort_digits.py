"""Teach a small decoder-only transformer to sort a list of digits."""

import json
import math
import random
import statistics
import time

import torch
import torch.nn.functional as F
from torch import nn

PAD, SEP, END = 10, 11, 12
VOCAB_SIZE = 13
MAX_LEN = 48
D_MODEL = 64
N_HEADS = 4
N_LAYERS = 2
BATCH_SIZE = 32
STEPS = 120

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def get_batch():
    batch = torch.full((BATCH_SIZE, MAX_LEN + 1), PAD)
    starts = []
    for row in range(BATCH_SIZE):
        digits = [random.randrange(10) for _ in range(random.randint(4, 16))]
        for col, token in enumerate([*digits, SEP, *sorted(digits), END]):
            batch[row, col] = token
        starts.append(len(digits))
    return batch[:, :-1].to(device), batch[:, 1:].to(device), starts


def positional_encoding(length, dim):
    pe = torch.zeros(length, dim)
    for pos in range(length):
        for i in range(0, dim, 2):
            pe[pos, i] = math.sin(pos / 10000 ** (i / dim))
            pe[pos, i + 1] = math.cos(pos / 10000 ** (i / dim))
    return pe


class Head(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.query = nn.Linear(D_MODEL, size)
        self.key = nn.Linear(D_MODEL, size)
        self.value = nn.Linear(D_MODEL, size)

    def forward(self, x):
        q, k, v = self.query(x), self.key(x), self.value(x)
        scores = q @ k.transpose(1, 2) / math.sqrt(k.size(-1))
        mask = torch.tril(torch.ones(x.size(1), x.size(1))).to(x.device)
        scores = scores.masked_fill(mask == 0, float("-inf"))
        return F.softmax(scores, dim=-1) @ v


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleList(Head(D_MODEL // N_HEADS) for _ in range(N_HEADS))
        self.proj = nn.Linear(D_MODEL, D_MODEL)
        self.ff = nn.Sequential(
            nn.Linear(D_MODEL, 4 * D_MODEL), nn.GELU(), nn.Linear(4 * D_MODEL, D_MODEL)
        )
        self.norm1 = nn.LayerNorm(D_MODEL)
        self.norm2 = nn.LayerNorm(D_MODEL)

    def forward(self, x):
        x = x + self.proj(torch.cat([head(self.norm1(x)) for head in self.heads], dim=-1))
        return x + self.ff(self.norm2(x))


class Sorter(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCAB_SIZE, D_MODEL)
        self.blocks = nn.Sequential(*[Block() for _ in range(N_LAYERS)])
        self.norm = nn.LayerNorm(D_MODEL)
        self.out = nn.Linear(D_MODEL, VOCAB_SIZE)

    def forward(self, tokens):
        x = self.embedding(tokens) + positional_encoding(tokens.size(1), D_MODEL).to(device)
        return self.out(self.norm(self.blocks(x)))


@torch.no_grad()
def sort_with(model, digits):
    tokens = [*digits, SEP]
    for _ in digits:
        tokens.append(model(torch.tensor([tokens]).to(device))[0, -1].argmax().item())
    return tokens[len(digits) + 1 :]


def train():
    random.seed(0)
    torch.manual_seed(0)
    model = Sorter().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)

    step_times = []
    for step in range(1, STEPS + 1):
        start = time.perf_counter()
        inputs, targets, starts = get_batch()
        logits = model(inputs)
        loss = 0
        for row, first in enumerate(starts):
            loss += F.cross_entropy(logits[row, first:], targets[row, first:], ignore_index=PAD)
        loss = loss / BATCH_SIZE
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        step_times.append(time.perf_counter() - start)
        if step % 30 == 0:
            example = sort_with(model, [3, 1, 4, 1, 5, 9, 2, 6])
            print(f"step {step}: loss {loss.item():.4f}, {example}")

    median_ms = round(1000 * statistics.median(step_times), 2)
    print(json.dumps({"median_step_ms": median_ms, "loss": round(loss.item(), 5)}))


if __name__ == "__main__":
    train()
