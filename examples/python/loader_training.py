# SPDX-License-Identifier: MIT
"""Trains a small classifier. Only the import of DataLoader is particular to gpushare."""

import torch
from torch.utils.data import TensorDataset

from gpushare.torch import DataLoader


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    labels = torch.randint(10, (4096,))
    images = torch.randn(10, 3, 32, 32)[labels] + 8 * torch.randn(4096, 3, 32, 32)
    loader = DataLoader(TensorDataset(images, labels), batch_size=128, shuffle=True, num_workers=2)

    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 10)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    for epoch in range(3):
        for inputs, targets in loader:
            # With DataLoader(..., device=device) the batch would be there already.
            scores = model(inputs.to(device, non_blocking=True))
            loss = torch.nn.functional.cross_entropy(scores, targets.to(device, non_blocking=True))
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f} on {device}, pinned: {inputs.is_pinned()}")


if __name__ == "__main__":
    main()
