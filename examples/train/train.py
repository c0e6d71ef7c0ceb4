"""Fits a small network to a wave, and can be stopped at any time without changing the result."""

import argparse
import signal
import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

CHECKPOINT = Path("checkpoint.pt")


def batches(epoch: int) -> DataLoader:
    """The order depends on the epoch alone, so a resumed run sees the same batches."""
    x = torch.linspace(-3, 3, 16384).unsqueeze(1)
    order = torch.Generator().manual_seed(epoch)
    data = TensorDataset(x, torch.sin(3 * x))
    return DataLoader(data, batch_size=128, shuffle=True, generator=order, num_workers=2)


def save(state: dict) -> None:
    """Writes under another name first, so that the checkpoint is never half written."""
    partial = CHECKPOINT.with_suffix(".partial")
    torch.save(state, partial)
    partial.replace(CHECKPOINT)


def main(epochs: int) -> None:
    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stops.append(number))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(1, 64), nn.Tanh(), nn.Linear(64, 1)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    done = 0
    if CHECKPOINT.exists():
        state = torch.load(CHECKPOINT)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["epoch"]
    print(f"starting after epoch {done} on {device}")

    compiled = torch.compile(model)
    for epoch in range(done + 1, epochs + 1):
        for x, y in batches(epoch):
            loss = nn.functional.mse_loss(compiled(x.to(device)), y.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch})
        print(f"epoch {epoch}: loss {loss.item():.5f}")
        if stops:
            sys.exit("stopping; the checkpoint is saved")
    torch.save(model.state_dict(), "weights.pt")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    main(parser.parse_args().epochs)
