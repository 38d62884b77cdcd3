import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from trajmetrics._core.geometry.boxes import Boxes, boxes_meet, clearance
from trajmetrics._core.geometry.grid import Points
from trajmetrics._core.geometry.polygons import points_in_polygons
from trajmetrics._core.geometry.polylines import arc_length, near_line

GRID_POINTS = st.tuples(st.integers(-5, 5), st.integers(-5, 5))


def sides(ring):
    return zip(ring, ring[1:] + ring[:1])


def to_segment(point, a, b):
    p, a, b = (complex(*xy) for xy in (point, a, b))
    share = 0 if a == b else min(1, max(0, ((p - a) / (b - a)).real))
    return abs(p - a - share * (b - a))


def plain_inside(point, ring, with_boundary):
    """By a ray along x, in exact fractions."""
    if any(to_segment(point, a, b) < 1e-9 for a, b in sides(ring)):
        return with_boundary
    spanning = [(a, b) for a, b in sides(ring) if (a[1] > point[1]) != (b[1] > point[1])]
    return (
        sum(a[0] + Fraction(point[1] - a[1]) / Fraction(b[1] - a[1]) * (b[0] - a[0]) > point[0] for a, b in spanning)
        % 2
        == 1
    )


@given(st.lists(st.lists(GRID_POINTS, min_size=3, max_size=8, unique=True), min_size=1, max_size=3), st.booleans())
def test_points_in_polygons_equal_a_plain_loop(rings, with_boundary):
    points = [(x, y) for x in range(-10, 11) for y in range(-10, 11)] + [(10**12, 3)]
    rings = [[(2 * x, 2 * y) for x, y in ring] for ring in rings]
    padded = torch.tensor([[ring + [(7, 7)] * (8 - len(ring)) for ring in rings]])
    x, y = torch.tensor([points], dtype=torch.float64).unbind(-1)
    inside = points_in_polygons(x, y, padded, torch.tensor([list(map(len, rings))]), with_boundary)
    assert inside[0].tolist() == [[plain_inside(point, ring, with_boundary) for ring in rings] for point in points]


def test_a_ring_that_goes_to_a_hole_and_back():
    outside, hole = [(-4, -4), (4, -4), (4, 4), (-4, 4)], [(-2, -2), (2, -2), (2, 2), (-2, 2)]
    ring = torch.tensor([[[*outside, outside[0], *hole, hole[0]]]])
    points = [(x, y) for x in range(-5, 6) for y in range(-5, 6)]
    x, y = torch.tensor([points], dtype=torch.float64).unbind(-1)
    inside = points_in_polygons(x, y, ring, torch.tensor([[10]]), with_boundary=False)
    assert inside.flatten().tolist() == [max(abs(x), abs(y)) == 3 for x, y in points]


@pytest.mark.parametrize("padding", ["last point", "nan"])
def test_lines_equal_a_plain_loop(padding):
    lengths, lines = (2, 17, 70), torch.randn(3, 70, 2, dtype=torch.float64).cumsum(1)
    lines[2, 20:40] = lines[2, 19]  # more than a whole stretch of no length
    for line, length in zip(lines, lengths):
        line[length:] = math.nan if padding == "nan" else line[length - 1]
    x, y = 3 * torch.randn(2, 3, 150, dtype=torch.float64)
    arcs, near = [], []
    for line, length, xs, ys in zip(lines.tolist(), lengths, x.tolist(), y.tolist()):
        segments = list(zip(line[: length - 1], line[1:length]))
        for point in zip(xs, ys):
            gap, index = min((to_segment(point, *segment), index) for index, segment in enumerate(segments))
            a, b = (complex(*end) for end in segments[index])
            share = 0 if a == b else min(1, max(0, ((complex(*point) - a) / (b - a)).real))
            arcs.append(sum(math.dist(*segment) for segment in segments[:index]) + share * abs(b - a))
            near.append(gap <= 0.5)
    assert arc_length(x, y, *lines.unbind(-1)).flatten().tolist() == pytest.approx(arcs, abs=1e-8)
    points = Points(x, y, torch.arange(3)[:, None], torch.stack([x, y, -x, -y]).amin(-1))
    assert near_line(points, *lines.unbind(-1), 0.5).flatten().tolist() == near
    assert 20 < sum(near) < 400


def outline(box):
    x, y, heading, length, width = box
    turn = complex(math.cos(heading), math.sin(heading))
    corners = [
        complex(x, y) + turn * complex(a * length, b * width) / 2 for a, b in [(1, 1), (-1, 1), (-1, -1), (1, -1)]
    ]
    return [(corner.real, corner.imag) for corner in corners]


def plain_clearance(first, second):
    def left_of(point, a, b):
        return (b[0] - a[0]) * (point[1] - a[1]) > (b[1] - a[1]) * (point[0] - a[0])

    for one, other in ((first, second), (second, first)):
        if all(left_of(one[0], *side) for side in sides(other)):
            return 0
    for a, b in sides(first):
        if any(left_of(a, c, d) != left_of(b, c, d) and left_of(c, a, b) != left_of(d, a, b) for c, d in sides(second)):
            return 0
    return min(
        to_segment(p, *side) for one, other in ((first, second), (second, first)) for p in one for side in sides(other)
    )


def test_boxes_equal_a_plain_loop():
    a, b = torch.rand(2, 500, 5, dtype=torch.float64) * torch.tensor([8, 8, 7, 6, 3])
    want = torch.tensor(
        [plain_clearance(outline(p), outline(q)) for p, q in zip(a.tolist(), b.tolist())], dtype=a.dtype
    )
    assert 100 < (want == 0).sum() < 400
    assert clearance(Boxes.of(a), Boxes.of(b)).tolist() == pytest.approx(want.tolist(), abs=1e-9)
    assert torch.equal(boxes_meet(a, b, None), want == 0)
    assert torch.equal(boxes_meet(a, b, None, margin=1.5), want < 1.5)


def test_boxes_that_touch():
    a, b = (
        torch.tensor([[0, 0, 0, 4, 2]], dtype=torch.float64),
        torch.tensor([[3, 0, math.pi / 2, 4, 2]], dtype=torch.float64),
    )
    assert boxes_meet(a, b, None, touching=True)
    assert not boxes_meet(a, b, None, touching=False)
