"""Two CPU processes against one, with a last batch that leaves one of them without a face."""

import copy
import os
import subprocess
import sys

import lightning
import numpy as np
import torch

from tests.helpers import REPOSITORY, cartoon, network_cascade, quiet_trainer, small_cascade
from torch_align import Aligner, ClosedFormFit, GradientFit, IncrementalFit, LandmarkDataModule


def train(root, **processes):
    def fit(module, part):
        lightning.seed_everything(0, verbose=False)
        data = LandmarkDataModule(root, train=[part], validation=0, copies=2, batch_size=22)
        data.epoch_size = 45
        quiet_trainer(**processes).fit(module, data)
        return {name: value.clone() for name, value in module.cascade.state_dict().items()}

    torch.set_num_threads(1)
    lightning.seed_everything(0, verbose=False)
    linear, network = small_cascade(), network_cascade()
    data = LandmarkDataModule(root, copies=2, batch_size=16)
    states = {"fitted": fit(ClosedFormFit(linear), "trainset")}
    states["updated"] = fit(IncrementalFit(linear), "testset")
    quiet_trainer(limit_val_batches=1, **processes).fit(GradientFit(network, 2), data)
    states["descended"] = {name: value.clone() for name, value in network.state_dict().items()}
    return states, network, fit


def main(root, folder):
    processes = {"devices": 2, "strategy": "ddp"}
    states, network, fit = train(root, **processes)
    states["adapted"] = fit(IncrementalFit(network), "testset")
    rank = torch.distributed.get_rank()
    if rank == 0:  # It must not wait for the other process.
        Aligner(copy.deepcopy(network)).update(*cartoon(np.random.default_rng(0)))
    del os.environ["PL_GLOBAL_SEED"]
    torch.manual_seed(rank)
    data = LandmarkDataModule(root, copies=1)
    quiet_trainer(**processes).fit(IncrementalFit(network), data)
    states["unseeded order"] = [draw.item for draw in data.trainer.train_dataloader.sampler]
    torch.save(states, f"{folder}/{rank}.pt")


def test_two_processes_give_the_model_of_one(cartoons, tmp_path):
    command = [sys.executable, "-m", "tests.training.test_distributed", cartoons, tmp_path]
    subprocess.run(command, check=True, cwd=REPOSITORY, timeout=300)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    threads = torch.get_num_threads()
    alone, network, fit = train(cartoons)
    network.load_state_dict(first["descended"])
    alone["adapted"] = fit(IncrementalFit(network), "testset")
    torch.set_num_threads(threads)

    batch = next(iter(LandmarkDataModule(cartoons).test_dataloader()))
    models = {"fitted": small_cascade(), "updated": small_cascade(), "adapted": network}
    for name, cascade in models.items():
        points = []
        for states in (alone, first, second):
            cascade.load_state_dict(states[name])
            points.append(cascade(batch.images, batch.boxes))
        torch.testing.assert_close(points[1], points[0], atol=0.01, rtol=0)
        torch.testing.assert_close(points[2], points[0], atol=0.01, rtol=0)
    torch.testing.assert_close(first["descended"], second["descended"])
    assert first["unseeded order"] == second["unseeded order"]


if __name__ == "__main__":
    main(*sys.argv[1:])
