"""Faces a second on a CUDA GPU, and how far its points are from the CPU's. It needs no data set."""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
from matplotlib.cbook import get_sample_data

import torch_align

SIDE, ROUNDS = 256, 10


def seconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(3 + ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return float(np.median(times[3:]))


def portraits(aligner: torch_align.Aligner, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """One portrait with other noise in each image, and boxes that are each a little off."""
    photo = get_sample_data("grace_hopper.jpg", asfileobj=False)
    crop = torch_align.crop_faces(photo, aligner.predict(photo), "ffhq", SIDE).images
    images = (crop.cuda() + 0.01 * torch.randn(count, 3, SIDE, SIDE, device="cuda")).clamp(0, 1)
    return images, (aligner.predict(crop[0]).boxes + 4 * torch.randn(count, 4)).cuda()


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--model", default="face68")
    options.add_argument("--batches", type=int, nargs="+", default=[1, 64, 1024, 4096])
    options.add_argument("--compile", action="store_true", help="also with torch.compile")
    arguments = options.parse_args()
    torch.manual_seed(0)
    on_cpu, aligner = (torch_align.load(arguments.model, device=each) for each in ("cpu", "cuda"))
    loss = torch_align.LandmarkLoss(arguments.model).cuda()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; faces a second")
    print("| batch | `forward` | `crop_faces` | loss and `backward` | largest gap, px | peak GB |")
    print("| --- " * 6 + "|")
    for count in arguments.batches:
        images, boxes = portraits(on_cpu, count)
        torch.cuda.reset_peak_memory_stats()
        forward = torch.no_grad(lambda: aligner(images, boxes))  # noqa: B023
        points = forward()
        with torch.no_grad():
            gap = (points[:64].cpu() - on_cpu(images[:64].cpu(), boxes[:64].cpu())).abs().max()
        times = [seconds(forward)]
        peak = torch.cuda.max_memory_allocated() / 1e9
        times.append(seconds(lambda: torch_align.crop_faces(images, points)))  # noqa: B023
        pulled, target = images.detach().requires_grad_(), points + 1
        times.append(seconds(lambda: loss(pulled, target, boxes).backward()))  # noqa: B023
        rates = " | ".join(f"{count / each:,.0f}" for each in times)
        print(f"| {count:,} | {rates} | {gap:.3f} | {peak:.1f} |", flush=True)
    if arguments.compile:
        compiled = torch.no_grad(torch.compile(aligner, fullgraph=True))
        start, gap = time.perf_counter(), (compiled(images, boxes) - points).abs().max().item()
        print(f"\nCompiled in {time.perf_counter() - start:.0f} s, with a gap of {gap:.3f} px:")
        print(f"{count / seconds(lambda: compiled(images, boxes)):,.0f} faces a second")


if __name__ == "__main__":
    main()
