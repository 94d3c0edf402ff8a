import copy
import pickle

import pytest
import torch

import torch_align


def in_place(aligner):
    aligner.landmarker.stages[0].regressor.output.bias.data += 1


def by_an_optimiser(aligner):
    aligner(torch.rand(1, 3, 64, 64), [8, 8, 56, 56]).sum().backward()
    torch.optim.SGD(aligner.parameters(), lr=1e-3).step()


def by_a_setting(aligner):
    aligner.landmarker.stages[1].features.window = 99.0


def by_a_stage_less(aligner):
    del aligner.landmarker.stages[-1]


@pytest.mark.parametrize("change", [in_place, by_an_optimiser, by_a_setting, by_a_stage_less])
def test_figures_are_dropped_with_any_change(change, tmp_path):
    aligner = torch_align.load("face5")
    card = aligner.card
    change(aligner)
    aligner.save(tmp_path / "changed.safetensors")
    others = torch_align.load(tmp_path / "changed.safetensors"), pickle.loads(pickle.dumps(aligner))
    for changed in (aligner, *others, torch_align.Aligner(aligner.landmarker, card=card)):
        assert (changed.card.figures, changed.card.licence) == ({}, card.licence)
    assert card.figures

    aligner.card.figures["mine"] = 1.5
    aligner.save(tmp_path / "measured.safetensors")
    assert torch_align.load(tmp_path / "measured.safetensors").card.figures == {"mine": 1.5}


def test_figures_stay_while_they_are_true(aligner, tmp_path):
    same = copy.deepcopy(aligner).double().train()
    same.save(tmp_path / "same.safetensors")
    assert torch_align.load(tmp_path / "same.safetensors").card.figures == aligner.card.figures
    same.judge.network.output.bias.data += 1
    assert aligner.card.figures.keys() - same.card.figures.keys() == {"judge"}
