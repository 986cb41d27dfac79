"""Predict customer churn from account records."""

import argparse
import json
import statistics
import time

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

NUMERIC = [f"usage_{i}" for i in range(16)]
CATEGORIES = {
    "plan": ["free", "basic", "plus", "business"],
    "region": [f"region_{i}" for i in range(40)],
    "channel": ["web", "store", "phone", "partner", "referral"],
}


def make_customers(n, seed):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame(rng.gamma(2.0, 10.0, (n, len(NUMERIC))), columns=NUMERIC)
    for column, values in CATEGORIES.items():
        df[column] = rng.choice(values, n)
    score = 0.08 * (df["usage_0"] - df["usage_1"]) + 1.5 * (df["plan"] == "free") - 1
    df["churned"] = (score + rng.normal(0, 0.7, n) > 0).astype(int)
    return df


class ChurnDataset(Dataset):
    def __init__(self, df, mean, std):
        self.df = df
        self.mean = mean
        self.std = std

    def __len__(self):
        return len(self.df)

    def __getitem__(self, idx):
        row = self.df.iloc[idx]
        numeric = (np.array([row[c] for c in NUMERIC]) - self.mean) / self.std
        codes = [values.index(row[c]) for c, values in CATEGORIES.items()]
        return (
            torch.tensor(numeric, dtype=torch.float32),
            torch.tensor(codes),
            torch.tensor(row["churned"], dtype=torch.float32),
        )


class ChurnModel(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.embeddings = nn.ModuleList(nn.Embedding(len(v), 8) for v in CATEGORIES.values())
        self.mlp = nn.Sequential(
            nn.Linear(len(NUMERIC) + 8 * len(CATEGORIES), hidden),
            nn.BatchNorm1d(hidden),
            nn.ReLU(),
            nn.Dropout(0.2),
            nn.Linear(hidden, hidden),
            nn.BatchNorm1d(hidden),
            nn.ReLU(),
            nn.Linear(hidden, 1),
        )

    def forward(self, numeric, codes):
        embedded = [emb(codes[:, i]) for i, emb in enumerate(self.embeddings)]
        return self.mlp(torch.cat([numeric, *embedded], dim=1)).squeeze(1)


def validate(model, loader, criterion, device):
    model.eval()
    losses, correct = [], 0
    for numeric, codes, target in loader:
        logits = model(numeric.to(device), codes.to(device))
        losses.append(criterion(logits, target.to(device)).item())
        for prob, label in zip(torch.sigmoid(logits), target, strict=True):
            if (prob.item() > 0.5) == bool(label):
                correct += 1
    return np.mean(losses), correct / len(loader.dataset)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--hidden", type=int, default=256)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    df = make_customers(6400, args.seed)
    train_df, val_df = df.iloc[:5120], df.iloc[5120:]
    mean, std = train_df[NUMERIC].mean().to_numpy(), train_df[NUMERIC].std().to_numpy()
    train_loader = DataLoader(ChurnDataset(train_df, mean, std), args.batch_size, shuffle=True)
    val_loader = DataLoader(ChurnDataset(val_df, mean, std), args.batch_size)

    model = ChurnModel(args.hidden).to(device)
    criterion = nn.BCEWithLogitsLoss()
    optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)

    step_times = []
    for epoch in range(1, args.epochs + 1):
        model.train()
        running_loss = 0.0
        start = time.perf_counter()
        for numeric, codes, target in train_loader:
            optimizer.zero_grad()
            loss = criterion(model(numeric.to(device), codes.to(device)), target.to(device))
            loss.backward()
            optimizer.step()
            running_loss += loss.item()
            step_times.append(time.perf_counter() - start)
            start = time.perf_counter()
        val_loss, val_acc = validate(model, val_loader, criterion, device)
        train_loss = running_loss / len(train_loader)
        print(f"epoch {epoch}: train {train_loss:.4f}, val {val_loss:.4f}, acc {val_acc:.3f}")

    median_ms = round(1000 * statistics.median(step_times), 2)
    print(json.dumps({"median_step_ms": median_ms, "loss": round(train_loss, 5)}))


if __name__ == "__main__":
    main()
