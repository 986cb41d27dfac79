"""Pictures of shapes and their masks, stored as PNG files."""

import os
import random

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch.utils.data import Dataset

CLASSES = ["background", "disc", "box", "triangle"]
COLORS = [(90, 90, 90), (190, 90, 80), (80, 170, 100), (90, 100, 190)]


def generate(root, count, size=256):
    os.makedirs(os.path.join(root, "images"), exist_ok=True)
    os.makedirs(os.path.join(root, "masks"), exist_ok=True)
    rng = np.random.default_rng(0)
    for i in range(count):
        mask = Image.new("L", (size, size))
        draw = ImageDraw.Draw(mask)
        for label in rng.integers(1, len(CLASSES), 4).tolist():
            x, y = rng.integers(0, size * 2 // 3, 2).tolist()
            s = int(rng.integers(size // 6, size // 3))
            if label == 1:
                draw.ellipse([x, y, x + s, y + s], fill=label)
            elif label == 2:
                draw.rectangle([x, y, x + s, y + s], fill=label)
            else:
                draw.polygon([(x, y + s), (x + s, y + s), (x + s // 2, y)], fill=label)
        pixels = np.array(COLORS)[np.array(mask)] + rng.integers(-50, 50, (size, size, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(os.path.join(root, "images", f"{i:04}.png"))
        mask.save(os.path.join(root, "masks", f"{i:04}.png"))


class ShapesDataset(Dataset):
    def __init__(self, root, size=48):
        self.root = root
        self.size = (size, size)
        self.names = sorted(os.listdir(os.path.join(root, "images")))

    def __len__(self):
        return len(self.names)

    def __getitem__(self, idx):
        image = Image.open(os.path.join(self.root, "images", self.names[idx])).convert("RGB")
        mask = Image.open(os.path.join(self.root, "masks", self.names[idx]))
        image = np.array(image.resize(self.size, Image.Resampling.LANCZOS)) / 255.0
        mask = np.array(mask.resize(self.size, Image.Resampling.NEAREST))
        if random.random() < 0.5:
            image, mask = np.fliplr(image).copy(), np.fliplr(mask).copy()
        image = (image - 0.45) / 0.2
        return torch.tensor(image).permute(2, 0, 1).float(), torch.tensor(mask).long()
