"""Find the largest batch that fits: train with ever larger ones until PyTorch runs out of memory.

hamipy run --memory 2000m --cores 30 -- python examples/train.py

It knows nothing of hamipy. `make demo-torch` runs it with no GPU.
"""

import subprocess

import torch
from torch import nn

MIB = 1 << 20


def train(model: nn.Module, optimizer: torch.optim.Optimizer, batch: int) -> None:
    for _ in range(3):
        images = torch.randn(batch, 3, 64, 64, device="cuda")
        labels = torch.randint(10, (batch,), device="cuda")
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    torch.cuda.synchronize()


def main() -> None:
    card = torch.cuda.get_device_properties(0)
    print(f"PyTorch {torch.__version__} on {card.name}, with {card.total_memory // MIB} MiB")
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(64 * 4 * 4, 10)),
    ).cuda()
    optimizer = torch.optim.AdamW(model.parameters())

    batch = 16
    try:
        while True:
            train(model, optimizer, batch)
            print(
                f"Batch {batch}: {torch.cuda.max_memory_allocated() // MIB} MiB of tensors",
                flush=True,
            )
            batch *= 2
    except torch.OutOfMemoryError as error:
        print(f"Batch {batch}: OutOfMemoryError: {error}", flush=True)
        subprocess.run(["nvidia-smi"], check=True)
    print(f"The largest batch that fits is {batch // 2}.")


if __name__ == "__main__":
    main()
