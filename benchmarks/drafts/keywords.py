"""Classify short audio clips from their log-mel spectrograms, with Lightning."""

import json
import statistics
import time

import lightning as L
import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, Dataset, random_split

SAMPLE_RATE = 8000
N_FFT = 256
N_MELS = 32
NUM_CLASSES = 10


def mel_filterbank():
    top = 2595 * np.log10(1 + SAMPLE_RATE / 2 / 700)
    edges = 700 * (10 ** (np.linspace(0, top, N_MELS + 2) / 2595) - 1)
    freqs = np.linspace(0, SAMPLE_RATE / 2, N_FFT // 2 + 1)
    filters = []
    for m in range(N_MELS):
        rising = (freqs - edges[m]) / (edges[m + 1] - edges[m])
        falling = (edges[m + 2] - freqs) / (edges[m + 2] - edges[m + 1])
        filters.append(np.maximum(0, np.minimum(rising, falling)))
    return torch.tensor(np.array(filters), dtype=torch.float32)


def log_mel(wave):
    spec = torch.stft(wave, N_FFT, 128, window=torch.hann_window(N_FFT), return_complex=True)
    return torch.log(mel_filterbank() @ spec.abs() ** 2 + 1e-6)


class Clips(Dataset):
    def __init__(self, count):
        rng = np.random.default_rng(0)
        t = np.arange(SAMPLE_RATE) / SAMPLE_RATE
        self.labels = rng.integers(NUM_CLASSES, size=count)
        self.waves = []
        for label in self.labels:
            pitch = 300 + 250 * label + rng.normal(0, 60)
            tone = np.sin(2 * np.pi * pitch * t) * np.exp(-30 * (t - rng.uniform(0.3, 0.7)) ** 2)
            self.waves.append(tone + rng.normal(0, 0.5, len(t)))

    def __len__(self):
        return len(self.waves)

    def __getitem__(self, idx):
        features = log_mel(torch.tensor(self.waves[idx]).float())
        features = (features - features.mean()) / features.std()
        return features.unsqueeze(0), int(self.labels[idx])


def conv_block(cin, cout):
    return nn.Sequential(
        nn.Conv2d(cin, cout, 3, padding=1), nn.BatchNorm2d(cout), nn.ReLU(), nn.MaxPool2d(2)
    )


class KeywordSpotter(L.LightningModule):
    def __init__(self, lr=1e-3):
        super().__init__()
        self.save_hyperparameters()
        self.features = nn.Sequential(conv_block(1, 16), conv_block(16, 32), conv_block(32, 64))
        self.head = nn.Linear(64 * N_MELS // 8, NUM_CLASSES)

    def forward(self, x):
        return self.head(self.features(x).mean(dim=3).flatten(1))

    def training_step(self, batch, batch_idx):
        x, y = batch
        logits = self(x)
        loss = F.cross_entropy(logits, y)
        self.log("train_loss", loss.item(), on_epoch=True)
        self.log("train_acc", (logits.argmax(1) == y).float().mean().item())
        return loss

    def validation_step(self, batch, batch_idx):
        x, y = batch
        self.log("val_loss", F.cross_entropy(self(x), y))
        self.log("val_acc", (self(x).argmax(1) == y).float().mean())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)


class StepTimer(L.Callback):
    def __init__(self):
        self.times = []

    def on_train_epoch_start(self, trainer, module):
        self.last = time.perf_counter()

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        now = time.perf_counter()
        self.times.append(now - self.last)
        self.last = now


if __name__ == "__main__":
    L.seed_everything(42)
    train_set, val_set = random_split(Clips(960), [800, 160])
    timer = StepTimer()
    trainer = L.Trainer(
        max_epochs=3,
        devices=1,
        logger=CSVLogger("keywords_logs"),
        log_every_n_steps=1,
        callbacks=[timer],
        enable_progress_bar=False,
    )
    trainer.fit(
        KeywordSpotter(),
        DataLoader(train_set, batch_size=32, shuffle=True),
        DataLoader(val_set, batch_size=32),
    )
    median_ms = round(1000 * statistics.median(timer.times), 2)
    loss = trainer.callback_metrics["train_loss_epoch"].item()
    print(json.dumps({"median_step_ms": median_ms, "loss": round(loss, 5)}))
