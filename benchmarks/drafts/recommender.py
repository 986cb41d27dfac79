"""Train a neural recommender on implicit feedback with a pairwise ranking loss."""

import copy
import json
import logging
import os
import random
import statistics
import time
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

logger = logging.getLogger("recommender")


@dataclass
class Config:
    num_users: int = 2000
    num_items: int = 12000
    num_interactions: int = 20480
    dim: int = 64
    batch_size: int = 256
    lr: float = 2e-3
    l2: float = 1e-6
    ema_decay: float = 0.98
    epochs: int = 3
    save_every: int = 10
    out_dir: str = "recommender_run"


class Interactions(Dataset):
    def __init__(self, cfg):
        rng = np.random.default_rng(0)
        self.num_items = cfg.num_items
        self.users = rng.integers(cfg.num_users, size=cfg.num_interactions)
        taste = (self.users % 20) * (cfg.num_items // 20)
        self.items = (taste + rng.geometric(0.01, cfg.num_interactions)) % cfg.num_items

    def __len__(self):
        return len(self.users)

    def __getitem__(self, idx):
        user = self.users[idx]
        seen = self.items[self.users == user].tolist()
        negative = random.randrange(self.num_items)
        while negative in seen:
            negative = random.randrange(self.num_items)
        return {
            "user": torch.tensor(user),
            "positive": torch.tensor(self.items[idx]),
            "negative": torch.tensor(negative),
        }


class TwoTower(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.user_tower = self.tower(cfg.num_users, cfg.dim)
        self.item_tower = self.tower(cfg.num_items, cfg.dim)

    @staticmethod
    def tower(count, dim):
        embedding = nn.Embedding(count, dim)
        nn.init.normal_(embedding.weight, std=0.1)
        return nn.Sequential(embedding, nn.Linear(dim, 256), nn.ReLU(), nn.Linear(256, dim))

    def forward(self, users, items):
        scores = self.user_tower(users) @ self.item_tower(items).T
        return scores.diag()


class Trainer:
    def __init__(self, cfg, model, dataset):
        self.cfg = cfg
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model = model.to(self.device)
        self.ema = copy.deepcopy(self.model)
        self.loader = DataLoader(dataset, batch_size=cfg.batch_size, shuffle=True)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=cfg.lr)
        self.step = 0
        self.history = []
        self.step_times = []

    def train_step(self, batch):
        batch = {k: v.to(self.device) for k, v in batch.items()}
        positive = self.model(batch["user"], batch["positive"])
        negative = self.model(batch["user"], batch["negative"])
        penalty = sum((p**2).sum() for p in self.model.parameters())
        loss = -F.logsigmoid(positive - negative).mean() + self.cfg.l2 * penalty
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.update_ema()
        return loss.item()

    def update_ema(self):
        decay = self.cfg.ema_decay
        state = self.ema.state_dict()
        for name, value in self.model.state_dict().items():
            state[name] = decay * state[name] + (1 - decay) * value
        self.ema.load_state_dict(state)

    def grad_norm(self):
        total = 0.0
        for p in self.model.parameters():
            total += np.sum(p.grad.cpu().numpy() ** 2)
        return float(total**0.5)

    def log(self, loss):
        self.history.append({"step": self.step, "loss": loss, "grad_norm": self.grad_norm()})
        logger.info("step %d loss %.4f grad norm %.4f", self.step, loss, self.grad_norm())
        with open(os.path.join(self.cfg.out_dir, "history.json"), "w") as f:
            json.dump(self.history, f, indent=2)

    def save_checkpoint(self):
        state = {
            "step": self.step,
            "model": self.model.state_dict(),
            "ema": self.ema.state_dict(),
            "optimizer": self.optimizer.state_dict(),
        }
        torch.save(state, os.path.join(self.cfg.out_dir, "last.pt"))
        logger.info("saved checkpoint at step %d", self.step)

    def fit(self):
        for epoch in range(self.cfg.epochs):
            losses = []
            start = time.perf_counter()
            for batch in self.loader:
                self.step += 1
                losses.append(self.train_step(batch))
                self.log(losses[-1])
                if self.step % self.cfg.save_every == 0:
                    self.save_checkpoint()
                self.step_times.append(time.perf_counter() - start)
                start = time.perf_counter()
            print(f"Epoch {epoch + 1}/{self.cfg.epochs} loss {statistics.mean(losses):.4f}")
        return statistics.mean(losses)


if __name__ == "__main__":
    random.seed(0)
    torch.manual_seed(0)
    config = Config()
    os.makedirs(config.out_dir, exist_ok=True)
    logging.basicConfig(
        filename=os.path.join(config.out_dir, "train.log"),
        level=logging.INFO,
        format="%(asctime)s %(message)s",
    )
    trainer = Trainer(config, TwoTower(config), Interactions(config))
    final_loss = trainer.fit()
    median_ms = round(1000 * statistics.median(trainer.step_times), 2)
    print(json.dumps({"median_step_ms": median_ms, "loss": round(final_loss, 5)}))
