"""Training a small detector for one kind of face, from a few pictures of it.

The pictures may hold faces without a label. So their background is sampled at random, which seldom
hits one, and is not searched for decoys. Those come from parts of faces, collages and doodles.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch.optim.lr_scheduler import LambdaLR

from torch_align.arrays import Array
from torch_align.geometry.boxes import box_centre, box_size
from torch_align.images.picture import Picture
from torch_align.models import FaceDetector
from torch_align.models.detectors.base import DEFAULT_MIN_FACE
from torch_align.models.part import channels_last
from torch_align.models.registry import arguments_of
from torch_align.ops.candidates import LOGIT, ROLL, halve, sizes
from torch_align.ops.convolution import GREY
from torch_align.ops.precision import without_autocast
from torch_align.solvers.detector_loss import detector_losses
from torch_align.solvers.gallery import Exhibit, Gallery, faces_in, pyramid
from torch_align.solvers.mining import Miner
from torch_align.solvers.muon import MuonAdamW
from torch_align.solvers.tiles import FACE

# A face is kept at up to this size, with its surroundings this far from its centre.
_LARGEST, _REACH = 96, 160
# Steps grow with the count of faces, within a range. Decoys are mined after each round of them.
_STEPS_A_FACE, _STEPS, _ROUND, _WARM_UP, _DECAY = 4, (40, 120), 20, 4, 0.7
_BATCH, _HARD, _MINED, _BESIDE = 4, 0.1, 50, 80
# There is no time to learn every roll, so few faces are shown at one that is not their own.
_ASTRAY = 0.1
# For each round, and their weights beside the pictures'.
_COLLAGES, _DOODLES, _COLLAGE_WEIGHT, _DOODLE_SHARE = 3, 4, 2.0, 0.3
# For the proposer and the verifier: the rate, and the logit that a decoy is pushed under.
_RATES, _FLOORS = (5e-3, 2.5e-3), (-1.0, -3.0)
# A candidate passes the proposer with this logit.
_BAR = -2.0
# It is a face if its two logits sum to this share of the given faces' median, and at least to this.
# The logits of false faces grow with those of true ones.
_CUT_SHARE, _LOWEST_CUT = 0.36, 2.5
# Having seen so few pictures, it is too sure of itself.
_MODESTY = 0.6


def face_exhibit(picture: Picture, box: Array, roll: float) -> Exhibit:
    """The surroundings of the face in a (4,) box, shrunk as the detector would shrink them."""
    halvings = max(math.ceil(math.log2(box_size(box) / _LARGEST)), 0)
    limits, reach = np.array((picture.width, picture.height)), _REACH << halvings
    low = (box_centre(box) - reach).clip(0, limits - 1).astype(int)
    high = (box_centre(box) + reach).clip(low + 1, limits).astype(int)
    pixels = picture.rgb((*low.tolist(), *high.tolist()))
    for _ in range(halvings):
        pixels = halve(pixels)
    zoom = pixels.shape[1::-1] / (high - low)
    faces = faces_in(box[None] - np.tile(low, 2), np.array([roll]), np.ones(1), zoom)
    return Exhibit(pyramid(pixels), faces, np.ones(1), 1.0, complete=False)


@torch.inference_mode(False)
def trained_specialist(start: FaceDetector, exhibits: Sequence[Exhibit]) -> FaceDetector:
    """A detector's first two networks, copied and tuned to the faces of some `face_exhibit`s."""
    layers = arguments_of(start)
    with torch.random.fork_rng(devices=[]):
        student = FaceDetector(layers["proposer"], layers["verifiers"][:1])
    for own, network in zip(student.networks, start.networks, strict=False):
        own.load_state_dict(network.state_dict())
    # In evaluation mode, the normalisation keeps the statistics of ordinary pictures.
    with torch.enable_grad(), without_autocast(student.threshold.device):
        _tune(channels_last(student).eval(), exhibits)
    cut = max(_CUT_SHARE * np.median([_logit(student, each) for each in exhibits]), _LOWEST_CUT)
    bar = start.threshold.logit().item()
    student.threshold.copy_(start.threshold)
    student.bars.fill_(_BAR)
    student.evidence.copy_(torch.tensor([_MODESTY, _MODESTY, bar - _MODESTY * cut]))
    return student


def _tune(student: FaceDetector, exhibits: Sequence[Exhibit]) -> None:
    steps = int(np.clip(_STEPS_A_FACE * len(exhibits), *_STEPS))
    rounds, random = math.ceil(steps / _ROUND), np.random.default_rng(0)
    count = _COLLAGES * rounds
    weight = _COLLAGE_WEIGHT * len(exhibits) / count
    collages = [Exhibit.faceless(_collage(exhibits, random), weight) for _ in range(count)]
    collages += [Exhibit.faceless(_texture(exhibits, random), weight / 2) for _ in range(count)]
    # A face is shown with its background, but decoys are mined only among its own parts.
    shown = [each._replace(weight=0, complete=True) for each in exhibits]
    mined = [each._replace(face_weights=np.zeros(1)) for each in exhibits]
    gallery = Gallery([*shown, *mined, *collages], _DOODLES * rounds, _DOODLE_SHARE)
    miner = Miner(gallery, student, [0, 1], _ASTRAY)
    teachers = [network.on_arrays() for network in student.networks]
    groups = []
    for network, rate in zip(student.networks, _RATES, strict=True):
        own = MuonAdamW.groups(network.hidden_filters(), network.parameters(), decay=0)
        groups += [group | {"lr": rate} for group in own]
    optimiser = MuonAdamW(groups, betas=(0.9, 0.99))
    schedule = LambdaLR(optimiser, lambda i: min((i + 1) / _WARM_UP, 1, (1 - i / steps) / _DECAY))
    for step in range(steps):
        if step % _ROUND == 0:
            miner.mine(_MINED, random)
            for pool in miner.pools.values():
                pool.add(_places_beside(gallery.faces[: len(shown)], random))
        for index, (pixels, wanted) in miner.batch(_BATCH, _HARD, random).items():
            # Where there is no labelled face, a logit costs only as far as it exceeds the old one.
            old = np.maximum(teachers[index](pixels, 0)[..., 0], _FLOORS[index])
            offsets = torch.from_numpy(np.where(wanted[..., 0] == FACE, 0, -old))
            maps = student.networks[index](torch.from_numpy(pixels))
            score, box = detector_losses(maps, torch.from_numpy(wanted), not index, offsets)
            (score + box).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()


def _logit(student: FaceDetector, exhibit: Exhibit) -> float:
    """The sum of the networks' logits for the exhibit's face, or 0 if that is more."""
    assert isinstance(exhibit.levels, list)
    face, size = exhibit.faces[0], sizes(exhibit.faces)[0]
    levels = student.pyramid(exhibit.levels[0], min(size, DEFAULT_MIN_FACE))
    near = student.propose(levels, _BAR)
    near = near[abs(near[:, :ROLL] - face[:ROLL]).max(1) < size / 2]
    return (near[:, LOGIT] + student.verify(1, levels, near)[:, LOGIT]).max(initial=0)


def _places_beside(faces: Array, random: np.random.Generator) -> Array:
    """Decoys, as a `Pool` holds them, at random around the faces of the first pictures."""
    pictures = random.integers(len(faces), size=_BESIDE)
    near, size = faces[pictures], sizes(faces)[pictures]
    offsets = size * random.uniform(0.7, 1.6, _BESIDE) * np.exp(2j * np.pi * random.random(_BESIDE))
    sides = near[:, 2:ROLL] * np.exp(random.normal(-0.1, 0.3, (_BESIDE, 1)))
    centres = near[:, 0] + offsets.real, near[:, 1] + offsets.imag
    return np.column_stack((*centres, sides, near[:, ROLL], np.zeros(_BESIDE), pictures))


def _texture(exhibits: Sequence[Exhibit], random: np.random.Generator, side: int = 192) -> Array:
    """A small piece of a face, repeated, so that the kind's stripes or grain alone are no face."""
    levels, faces = exhibits[int(random.integers(len(exhibits)))][:2]
    assert isinstance(levels, list)
    size = sizes(faces)[0]
    width = max(round(size * random.uniform(0.1, 0.3)), 2)
    centre = random.normal(faces[0, :2], size / 4).tolist()
    piece = cv2.getRectSubPix(levels[0], (width, width), centre)
    return cv2.copyMakeBorder(piece, 0, side, 0, side, cv2.BORDER_REFLECT)


def _collage(exhibits: Sequence[Exhibit], random: np.random.Generator, side: int = 384) -> Array:
    """Clutter from scraps of the faces and their surroundings, none large enough to be a face."""
    smallest, largest = 10, 64
    pixels = np.full((side + largest, side + largest, 3), GREY, np.uint8)
    for index in random.integers(len(exhibits), size=500).tolist():
        levels, faces = exhibits[index][:2]
        assert isinstance(levels, list)
        size, width = sizes(faces)[0], int(smallest * (largest / smallest) ** random.random())
        zoom = width / (size * random.uniform(0.25, 0.6))
        depth = min(max(round(-math.log2(zoom)), 0), len(levels) - 1)
        centre = random.normal(faces[0, :2], 0.5 * size) / 2**depth
        turn = random.uniform(0, 360) * random.integers(2)
        matrix = cv2.getRotationMatrix2D(centre.tolist(), turn, zoom * 2**depth)
        matrix[:, 2] += width / 2 - centre
        scrap = cv2.warpAffine(levels[depth], matrix, (width, width), borderMode=cv2.BORDER_REFLECT)
        scrap = 255 - scrap if random.random() < 0.5 else scrap
        scrap = scrap[..., random.permutation(3)] if random.random() < 0.3 else scrap
        oval = (width / 2,) * 2, (width * random.uniform(0.5, 1.3), width), random.uniform(0, 180)
        mask = cv2.ellipse(np.zeros((width, width), np.uint8), oval, (1,), -1)
        x, y = random.integers(0, side, 2)
        cv2.copyTo(scrap, mask, pixels[y : y + width, x : x + width])
    return pixels[largest // 2 :, largest // 2 :][:side, :side]
