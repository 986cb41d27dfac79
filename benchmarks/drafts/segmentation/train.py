"""Train a U-Net to segment shapes."""

import json
import os
import random
import statistics
import time

import numpy as np
import torch
import torch.nn.functional as F
from data import CLASSES, ShapesDataset, generate
from model import UNet, dice_loss
from torch.utils.data import DataLoader

DATA_DIR = "shapes"
EPOCHS = 5
BATCH_SIZE = 8


def mean_iou(confusion):
    hits = np.diag(confusion)
    return np.mean(hits / (confusion.sum(0) + confusion.sum(1) - hits + 1e-9))


def train_one_epoch(model, loader, optimizer, device, step_times):
    confusion = np.zeros((len(CLASSES), len(CLASSES)))
    total = 0.0
    start = time.perf_counter()
    for images, masks in loader:
        images, masks = images.to(device), masks.to(device)
        logits = model(images)
        loss = F.cross_entropy(logits, masks) + dice_loss(logits, masks)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        total += loss.item()
        predicted = logits.argmax(1).cpu().numpy().flatten()
        for t, p in zip(masks.cpu().numpy().flatten(), predicted, strict=True):
            confusion[t, p] += 1
        step_times.append(time.perf_counter() - start)
        start = time.perf_counter()
    return total / len(loader), mean_iou(confusion)


def main():
    random.seed(1)
    torch.manual_seed(1)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not os.path.exists(DATA_DIR):
        generate(DATA_DIR, 96)
    loader = DataLoader(ShapesDataset(DATA_DIR), batch_size=BATCH_SIZE, shuffle=True)
    model = UNet(len(CLASSES)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9, weight_decay=1e-4)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)

    step_times = []
    for epoch in range(EPOCHS):
        loss, iou = train_one_epoch(model, loader, optimizer, device, step_times)
        scheduler.step()
        print(f"[{epoch + 1}/{EPOCHS}] loss={loss:.4f} mIoU={iou:.3f}")
    torch.save(model.state_dict(), "unet.pt")

    median_ms = round(1000 * statistics.median(step_times), 2)
    print(json.dumps({"median_step_ms": median_ms, "loss": round(loss, 5)}))


if __name__ == "__main__":
    main()
