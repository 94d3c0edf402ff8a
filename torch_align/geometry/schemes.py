"""Landmark schemes: what the points of a model or a data set mean."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from torch_align.arrays import Array
from torch_align.geometry.boxes import box_size, extent

BOX_NORMALISER = "box"
MAX_POINTS = 10_000


@dataclass(frozen=True)
class Scheme:
    """A set of named points. "Left" and "right" are the picture's, not the person's.

    Attributes:
        name: A short name, such as "ibug68".
        names: One name a point.
        groups: Further points, each the mean of some of the scheme's own. Normalisers and
            conversions to other schemes look names up here too.
        normalisers: Named distances between two points, the default first.
        outlines: Runs of point indices to join when drawing.
        box_from_spread: For points that do not outline the object: its box is a square about
            their centre. This is its side, and how far it is moved down, in RMS radii of the
            points. Without it, the box is the points' extent.
        pairs: The names of the points that change places in a mirror, two by two. The others
            stay themselves, and an empty list forbids mirroring. By default the pairs are found
            from the mean shape.

    Examples:
        >>> Scheme("fish", ["snout", "fin_a", "fin_b"], pairs=[["fin_a", "fin_b"]]).mirror
        [0, 2, 1]
    """

    name: str
    names: list[str]
    groups: dict[str, list[int]] = field(default_factory=dict)
    normalisers: dict[str, list[str]] = field(default_factory=dict)
    outlines: list[list[int]] = field(default_factory=list)
    box_from_spread: list[float] | None = None
    pairs: list[list[str]] | None = None

    def __post_init__(self) -> None:
        if len(self) > MAX_POINTS:
            raise ValueError(f"scheme {self.name!r} is past the limit of {MAX_POINTS:,} points")
        if not len(self) or len(set(self.names)) != len(self):
            raise ValueError(
                f"scheme {self.name!r} has the names {self.names}: give some, each named once"
            )
        for run in (*self.groups.values(), *self.outlines):
            if not all(0 <= index < len(self) for index in run):
                raise ValueError(f"scheme {self.name!r} has {len(self)} points, but uses {run}")
        unpaired = set(self.names)
        for pair in self.pairs or ():
            if len(pair) != 2 or not unpaired.issuperset(pair):
                raise ValueError(
                    f"scheme {self.name!r} has {pair!r} in its pairs: give two of its names in "
                    "each pair, and no name in two pairs"
                )
            unpaired.difference_update(pair)
        if self.pairs:  # As a model's file gives them back, so that the two compare equal.
            object.__setattr__(self, "pairs", [list(pair) for pair in self.pairs])

    def __len__(self) -> int:
        return len(self.names)

    def __hash__(self) -> int:
        return hash((self.name, *self.names))

    @cached_property
    def partners(self) -> dict[str, str]:
        """The name that each point takes in a mirror, as far as `pairs` or built-in names tell.

        Of a one-sided scheme, some of those names are not its own.
        """
        if self.pairs is not None:
            paired = {a: b for pair in self.pairs for a, b in (pair, pair[::-1])}
            return {name: paired.get(name, name) for name in self.names} if paired else {}
        swap = {"left": "right", "right": "left"}
        known = (name for name in self.names if name in _FACE_NAMES)
        return {n: "_".join(swap.get(word, word) for word in n.split("_")) for n in known}

    @cached_property
    def can_mirror(self) -> bool:
        """Whether every point's partner in a mirror is known, and is one of these points."""
        return set(self.partners.values()) == set(self.names)

    @cached_property
    def mirror(self) -> list[int]:
        """The index of each point's partner in a mirror."""
        if not self.can_mirror:
            raise ValueError(f"scheme {self.name!r} cannot be mirrored: give it `pairs`")
        places = {name: index for index, name in enumerate(self.names)}
        return [places[self.partners[name]] for name in self.names]

    def normaliser_name(self, name: str | None) -> str:
        """`name` once it is known to be a normaliser's, or the default's for None."""
        choices = [*self.normalisers, BOX_NORMALISER]
        if name is not None and name not in choices:
            known = ", ".join(choices)
            raise ValueError(f"scheme {self.name!r} has no normaliser {name!r}; it has {known}")
        return name or choices[0]

    def locate(self, points: Tensor, name: str) -> Tensor:
        """The (..., 2) position of a named point or group in (..., L, 2) points."""
        if name in self.names:
            return points[..., self.names.index(name), :]
        if name in self.groups:
            return points[..., self.groups[name], :].mean(-2)
        raise ValueError(f"scheme {self.name!r} ({len(self)} points) has no point {name!r}")

    def convert(self, points: Tensor | Array, target: "Scheme") -> Tensor:
        """This scheme's points as those of a smaller one.

        Args:
            points: (..., L, 2)
            target: A scheme of M of this one's points or groups.

        Returns:
            (..., M, 2)

        Examples:
            >>> IBUG68.convert(torch.zeros(68, 2), FIVE).shape
            torch.Size([5, 2])
        """
        if not set(target.names) <= {*self.names, *self.groups}:
            raise ValueError(
                f"the {len(target)} points of scheme {target.name!r} are not known to be among "
                f"the {len(self)} of {self.name!r}"
            )
        points = torch.as_tensor(points)
        return torch.stack([self.locate(points, name) for name in target.names], -2)

    @cached_property
    def with_groups(self) -> "Scheme":
        """The scheme of this one's points followed by its groups."""
        pairs = None
        if self.can_mirror:
            named = {frozenset(members): name for name, members in self.groups.items()}
            partners = self.partners | {
                name: named.get(frozenset(self.mirror[i] for i in members), "")
                for members, name in named.items()
            }
            pairs = [[a, b] for a, b in partners.items() if a <= b]
            pairs = pairs if all(partners.values()) else []
        return Scheme(self.name, [*self.names, *self.groups], pairs=pairs)

    def append_groups(self, points: Tensor) -> Tensor:
        """(..., L, 2) points as the (..., L + G, 2) of `with_groups`."""
        groups = [points[..., members, :].mean(-2, True) for members in self.groups.values()]
        return torch.cat((points, *groups), -2)

    def adopt(self, points: Tensor, source: "Scheme") -> Tensor:
        """Another scheme's points as this one's, matched by name.

        Args:
            points: (..., M, 2)
            source: Their scheme.

        Returns:
            (..., L + G, 2) in the order of `with_groups`, NaN where `source` has no such point.

        Examples:
            >>> IBUG68.adopt(torch.zeros(5, 2), FIVE).isfinite().all(1).nonzero().flatten()
            tensor([30, 48, 54, 68, 69])
        """
        shared = {*source.names, *(name for name in source.groups if name in self.names)}
        if len(shared.intersection(self.with_groups.names)) < 2:
            raise ValueError(
                f"schemes {self.name!r} and {source.name!r} share under two points: "
                "give the points that they have in common the same names"
            )
        unknown = torch.full_like(points[..., 0, :], torch.nan)
        names = self.with_groups.names
        return torch.stack(
            [source.locate(points, n) if n in shared else unknown for n in names], -2
        )

    def normaliser(self, name: str, points: Tensor, boxes: Tensor) -> Tensor:
        """The (...,) length that errors are divided by. "box" is the root of the box's area."""
        if name == BOX_NORMALISER:
            return box_size(boxes)
        one, other = (
            self.locate(points, end) for end in self.normalisers[self.normaliser_name(name)]
        )
        return (one - other).norm(dim=-1)

    def boxes(self, points: Tensor, is_whole: bool = False) -> Tensor:
        """The (..., 4) face boxes that (..., L, 2) points imply. `is_whole` says none is NaN."""
        if self.box_from_spread is None:
            return torch.cat(points.aminmax(dim=-2), -1) if is_whole else extent(points)
        side, drop = self.box_from_spread
        centre = points.nanmean(-2)
        radius = (points - centre.unsqueeze(-2)).square().sum(-1).nanmean(-1, keepdim=True).sqrt()
        centre = centre + radius * points.new_tensor([0, drop])
        return torch.cat((centre - radius * side / 2, centre + radius * side / 2), -1)


def _across(part: str, half: int, middle: bool = True) -> list[str]:
    """Names from left to right, numbered from the outside in."""
    left = [f"{part}_left_{i}" for i in range(half)]
    right = [f"{part}_right_{i}" for i in reversed(range(half))]
    return [*left, *([f"{part}_middle"] if middle else []), *right]


def _eye(side: str, *parts: str) -> list[str]:
    return [f"{side}_eye_{part}" for part in parts]


def _loop(first: int, stop: int) -> list[int]:
    return [*range(first, stop), first]


IBUG68 = Scheme(
    name="ibug68",
    names=[
        *_across("jaw", 8),
        *_across("brow", 5, middle=False),
        *("nose_bridge_0", "nose_bridge_1", "nose_bridge_2", "nose_tip"),
        *_across("nose_base", 2),
        *_eye("left", "outer", "top_outer", "top_inner", "inner", "bottom_inner", "bottom_outer"),
        *_eye("right", "inner", "top_inner", "top_outer", "outer", "bottom_outer", "bottom_inner"),
        *("mouth_left", *_across("upper_lip", 2), "mouth_right"),
        *reversed(_across("lower_lip", 2)),
        *("inner_mouth_left", *_across("inner_upper_lip", 1), "inner_mouth_right"),
        *reversed(_across("inner_lower_lip", 1)),
    ],
    groups={"left_eye": [*range(36, 42)], "right_eye": [*range(42, 48)]},
    normalisers={
        "inter-ocular": ["left_eye_outer", "right_eye_outer"],
        "inter-pupil": ["left_eye", "right_eye"],
    },
    outlines=[
        *([*range(*run)] for run in ((0, 17), (17, 22), (22, 27), (27, 31), (31, 36))),
        *(_loop(*run) for run in ((36, 42), (42, 48), (48, 60), (60, 68))),
    ],
)

FIVE = Scheme(
    name="five",
    names=["left_eye", "right_eye", "nose_tip", "mouth_left", "mouth_right"],
    normalisers={"inter-pupil": ["left_eye", "right_eye"]},
    # The medians that give the extent of the 68 points, on the 300-W training faces.
    box_from_spread=[3.56, 0.25],
)


def _wflw_names() -> list[str]:
    """The 68 keep their names, so that either scheme's labels teach and score the other's model."""
    jaw, rest = IBUG68.names[:17], IBUG68.names[17:]
    pairs = zip(jaw, _across("jaw_between", 8, middle=False), strict=False)
    left, right = (
        _eye(side, a, f"top_{a}", "top", f"top_{b}", b, f"bottom_{b}", "bottom", f"bottom_{a}")
        for side, a, b in (("left", "outer", "inner"), ("right", "inner", "outer"))
    )
    return [
        *(name for pair in pairs for name in pair),
        jaw[-1],
        *rest[:5],
        *(f"under_brow_left_{i}" for i in reversed(range(4))),
        *rest[5:10],
        *(f"under_brow_right_{i}" for i in range(4)),
        *rest[10:19],
        *left,
        *right,
        *rest[31:],
        *("left_pupil", "right_pupil"),
    ]


WFLW98 = Scheme(
    name="wflw98",
    names=_wflw_names(),
    groups={"left_eye": [*range(60, 68)], "right_eye": [*range(68, 76)]},
    normalisers=IBUG68.normalisers,
    outlines=[
        *([*range(*run)] for run in ((0, 33), (51, 55), (55, 60))),
        *(_loop(*run) for run in ((33, 42), (42, 51), (60, 68), (68, 76), (76, 88), (88, 96))),
    ],
)

# What shows of a face that looks to the picture's left.
_PAST_THE_MIDDLE = ("brow_left_3", "brow_left_4", "upper_lip_left_1")
PROFILE = Scheme(
    "profile", [n for n in IBUG68.names if "left" not in n.split("_") or n in _PAST_THE_MIDDLE]
)

# The paper's model for large data sets: eye corners, nose tip and mouth corners.
SEVEN = Scheme(
    name="seven",
    names=[*_eye("left", "outer", "inner"), *_eye("right", "inner", "outer"), *FIVE.names[2:]],
    groups={"left_eye": [0, 1], "right_eye": [2, 3]},
    normalisers=IBUG68.normalisers,
    box_from_spread=[3.6, 0.45],
)

# Label files are taken as one of these by their count of points.
SCHEMES = {scheme.name: scheme for scheme in (IBUG68, FIVE, WFLW98)}
BUILT_IN = SCHEMES | {scheme.name: scheme for scheme in (PROFILE, SEVEN)}
_FACE_NAMES = {name for scheme in BUILT_IN.values() for name in scheme.names}


def get_scheme(scheme: Scheme | str) -> Scheme:
    """A scheme, or a built-in one by name."""
    if isinstance(scheme, Scheme):
        return scheme
    if scheme not in BUILT_IN:
        raise ValueError(f"unknown scheme {scheme!r}; the built-in ones are {', '.join(BUILT_IN)}")
    return BUILT_IN[scheme]


def guess_scheme(mean_shape: Array, name: str = "numbered") -> Scheme:
    """For points known only by number: the built-in scheme that their (L, 2) mean fits, if any.

    The count alone would not do: dlib's five points are eye corners and the base of the nose.
    """
    x, y = mean_shape.T
    if len(x) == len(FIVE) and x[0] < x[1] and x[3] < x[4] and max(y[:2]) < y[2] < min(y[3:]):
        return FIVE
    for scheme in (IBUG68, WFLW98):
        left = [i for i, point in enumerate(scheme.names) if "left" in point.split("_")]
        # Not all of them: the mean may be of one turned face, or have gaps.
        if len(x) == len(scheme) and (x[left] >= x[scheme.mirror][left]).mean() < 0.2:
            return scheme
    return Scheme(f"{name}{len(x)}", [str(index) for index in range(len(x))])
