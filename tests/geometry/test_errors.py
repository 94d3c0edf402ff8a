import pytest
import torch

from torch_align import FIVE, Scheme, normalised_errors, summarise
from torch_align.evaluation.evaluate import shared_scheme

LABELS = torch.tensor([[[0.0, 0], [50, 0], [25, 25], [5, 50], [45, 50]]])


def test_only_a_label_can_be_missing():
    gaps = LABELS.clone()
    gaps[:, 3:] = torch.nan
    assert normalised_errors(LABELS + torch.tensor([3, 4]), gaps, scheme="five") == 10
    assert normalised_errors(gaps, LABELS, scheme="five") == torch.inf


def test_a_face_that_cannot_be_scored_is_no_success():
    summary = summarise(torch.tensor([1, 21, torch.nan, torch.nan]))
    assert (summary.faces, summary.nme, summary.failure_rate) == (2, 11, 50)


def test_the_points_must_be_the_schemes():
    with pytest.raises(ValueError, match=r"end in \(68, 2\)"):
        normalised_errors(LABELS, LABELS, scheme="ibug68")


def test_schemes_that_overlap_are_scored_on_what_they_share():
    person = Scheme("person", ["nose", "left_eye", "right_eye", "left_ear", "right_ear", "neck"])
    shared = shared_scheme(person, FIVE)
    assert (shared.names, [*shared.normalisers]) == (["left_eye", "right_eye"], ["inter-pupil"])
