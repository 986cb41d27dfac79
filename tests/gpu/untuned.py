"""A first draft for `opscope tune`. The host runs far ahead of the GPU."""

import os
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

DEVICE, WIDTH = ("cpu", 8) if os.environ.get("OPSCOPE_REHEARSAL") else ("cuda", 4096)
STEPS = 60

layers = [nn.Conv1d(1, 1, 1), nn.Flatten(), *(nn.Linear(WIDTH, WIDTH) for _ in range(8))]
model = nn.Sequential(*layers).to(DEVICE)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-5)
scales = DataLoader(TensorDataset(torch.rand(STEPS)), batch_size=1)
inputs = torch.randn(WIDTH, 1, WIDTH, device=DEVICE)
for step, (scale,) in enumerate(scales):
    loss = (model(inputs) - scale.item()).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step == 9:
        loss.item()
        began = time.perf_counter_ns()
loss.item()
print("time", (time.perf_counter_ns() - began) / (STEPS - 10))
