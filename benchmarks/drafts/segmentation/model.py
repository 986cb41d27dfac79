"""A small U-Net and its loss."""

import torch
import torch.nn.functional as F
from torch import nn


class DoubleConv(nn.Sequential):
    def __init__(self, cin, cout):
        super().__init__(
            nn.Conv2d(cin, cout, 3, padding=1),
            nn.BatchNorm2d(cout),
            nn.ReLU(),
            nn.Conv2d(cout, cout, 3, padding=1),
            nn.BatchNorm2d(cout),
            nn.ReLU(),
        )


class UNet(nn.Module):
    def __init__(self, num_classes, width=16):
        super().__init__()
        self.down1 = DoubleConv(3, width)
        self.down2 = DoubleConv(width, width * 2)
        self.middle = DoubleConv(width * 2, width * 4)
        self.up2 = DoubleConv(width * 6, width * 2)
        self.up1 = DoubleConv(width * 3, width)
        self.out = nn.Conv2d(width, num_classes, 1)

    def forward(self, x):
        d1 = self.down1(x)
        d2 = self.down2(F.max_pool2d(d1, 2))
        x = self.middle(F.max_pool2d(d2, 2))
        x = self.up2(torch.cat([F.interpolate(x, scale_factor=2, mode="bilinear"), d2], 1))
        x = self.up1(torch.cat([F.interpolate(x, scale_factor=2, mode="bilinear"), d1], 1))
        return self.out(x)


def dice_loss(logits, target):
    scores = []
    for i in range(logits.shape[0]):
        for c in range(logits.shape[1]):
            prob = F.softmax(logits[i], dim=0)[c]
            truth = (target[i] == c).float()
            scores.append((2 * (prob * truth).sum() + 1) / (prob.sum() + truth.sum() + 1))
    return 1 - torch.stack(scores).mean()
