"""Find the three closest help articles for every support ticket and write them to a CSV file."""

import csv
import json
import random
import statistics
import time

import torch
import torch.nn.functional as F
from torch import nn

MAX_LEN = 64
BATCH_SIZE = 16
DIM = 128
OUTPUT = "routed_tickets.csv"

random.seed(7)
torch.manual_seed(7)
device = "cuda" if torch.cuda.is_available() else "cpu"

vocab = ["<pad>", "<unk>"] + [f"word{i}" for i in range(5000)]


def make_text(shortest, longest):
    return " ".join(
        f"Word{random.randrange(5200)}" for _ in range(random.randint(shortest, longest))
    )


def tokenize(text):
    ids = [vocab.index(w) if w in vocab else 1 for w in text.lower().split()][:MAX_LEN]
    return ids + [0] * (MAX_LEN - len(ids))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(len(vocab), DIM, padding_idx=0)
        self.convs = nn.ModuleList(nn.Conv1d(DIM, DIM, k, padding=k // 2) for k in (1, 3, 5))
        self.project = nn.Sequential(nn.Dropout(0.1), nn.Linear(3 * DIM, DIM))

    def forward(self, ids):
        x = self.embedding(ids).transpose(1, 2)
        mask = (ids != 0).unsqueeze(1).float()
        pooled = [(F.gelu(conv(x)) * mask).sum(2) / mask.sum(2) for conv in self.convs]
        return self.project(torch.cat(pooled, dim=1))


articles = [make_text(8, 20) for _ in range(1000)]
tickets = [make_text(5, 30) for _ in range(2400)]

model = Encoder().to(device)
model.eval()

with torch.no_grad():
    article_vectors = model(torch.tensor([tokenize(a) for a in articles]).to(device))

with open(OUTPUT, "w", newline="") as f:
    csv.writer(f).writerow(["ticket", "rank", "article", "score"])

best_scores = []
step_times = []
for first in range(0, len(tickets), BATCH_SIZE):
    start = time.perf_counter()
    ids = torch.tensor([tokenize(t) for t in tickets[first : first + BATCH_SIZE]]).to(device)
    vectors = model(ids)
    for offset, vector in enumerate(vectors):
        scores = F.cosine_similarity(vector.unsqueeze(0), article_vectors).tolist()
        ranked = sorted(enumerate(scores), key=lambda pair: pair[1], reverse=True)
        best_scores.append(ranked[0][1])
        with open(OUTPUT, "a", newline="") as f:
            for rank, (article, score) in enumerate(ranked[:3], 1):
                csv.writer(f).writerow([first + offset, rank, article, f"{score:.4f}"])
    step_times.append(time.perf_counter() - start)
    if first % (BATCH_SIZE * 25) == 0:
        print(f"{first}/{len(tickets)} tickets")

median_ms = round(1000 * statistics.median(step_times), 2)
distance = 1 - statistics.mean(best_scores)
print(json.dumps({"median_step_ms": median_ms, "loss": round(distance, 5)}))
