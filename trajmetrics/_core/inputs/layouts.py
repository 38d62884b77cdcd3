"""Which shapes of predictions fit which shapes of truth, and what to do about those that do not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

Shape = Sequence[int]


def fits(pred: Shape, gt: Shape) -> bool:
    return len(gt) > 1 and 0 <= len(pred) - len(gt) <= 2 and pred[: len(gt) - 2] == gt[:-2] and pred[-2] == gt[-2]


def check_layout(pred: Shape, gt: Shape) -> None:
    if not fits(pred, gt):
        raise ValueError(
            f"pred_xyz {tuple(pred)} does not fit gt_xyz {tuple(gt)}. Against gt_xyz [*batch, T, D], "
            "pred_xyz is [*batch, T, D], [*batch, K, T, D] or [*batch, N, K, T, D], with the same batch axes and T; "
            f"nothing broadcasts. {' '.join(_likely_causes(tuple(pred), tuple(gt)))}".strip()
        )


def check_channels_last(shape: Shape, name: str) -> None:
    """A few steps of many channels are far more likely a few channels of many steps."""
    steps, channels = shape[-2:]
    if steps > 1 and channels >= (6 if steps <= 3 else 12) and steps < min(channels, 8):
        raise ValueError(
            f"{name} {tuple(shape)} has {steps} steps of {channels} channels, which looks like channels first. Paths "
            f"are [..., T, D]: use .transpose(-1, -2) on each. If they do have {steps} steps, pass [..., :2] of each."
        )


def _likely_causes(pred: tuple[int, ...], gt: tuple[int, ...]) -> list[str]:
    """Only changes after which the shapes would fit."""
    causes = [
        advice
        for advice, new_pred, new_gt in _rearrangements(pred, gt)
        if fits(new_pred, new_gt) and new_gt[-1] <= max(gt[-1], 12)
    ]
    if not causes and fits((*pred[:-2], gt[-2], pred[-1]), gt):
        longer, kept = ("gt_xyz", pred[-2]) if gt[-2] > pred[-2] else ("pred_xyz", gt[-2])
        causes.append(f"If {longer} still holds the history, slice it off: {longer}[..., -{kept}:, :].")
    return list(dict.fromkeys(causes))


def _rearrangements(pred: tuple[int, ...], gt: tuple[int, ...]) -> Iterator[tuple[str, Shape, Shape]]:
    def moved(shape: tuple[int, ...], source: int, target: int) -> tuple[int, ...]:
        rest = list(shape)
        size = rest.pop(source)
        rest.insert(target % len(shape), size)
        return tuple(rest)

    yield "The arguments may be swapped: pred_xyz comes first.", gt, pred
    if len(pred) > len(gt):
        yield "If pred_xyz has its modes first, use pred_xyz.movedim(0, -3).", moved(pred, 0, -3), gt
        yield (
            "If pred_xyz has its modes after time, [B, T, K, D], use pred_xyz.transpose(-3, -2).",
            moved(pred, -2, -3),
            gt,
        )
    for advice, source in [("time first, use .movedim(0, -2)", 0), ("channels first, use .transpose(-1, -2)", -1)]:
        yield f"If pred_xyz has {advice} on it.", moved(pred, source, -2), gt
        yield f"If gt_xyz has {advice} on it.", pred, moved(gt, source, -2)
    yield "If both are [T, B, ...], move T next to last in each.", moved(pred, 0, -2), moved(gt, 0, -2)
    yield "If both have channels first, use .transpose(-1, -2) on each.", moved(pred, -1, -2), moved(gt, -1, -2)
    for axis, size in enumerate(gt[:-2]):
        if size == 1 and (len(gt) > 3 or pred[0] == 1):
            yield f"If the axis of size 1 is spare, use gt_xyz.squeeze({axis}).", pred, gt[:axis] + gt[axis + 1 :]
    for axis, size in enumerate(pred[:-2]):
        if size == 1:
            yield f"If the axis of size 1 is spare, use pred_xyz.squeeze({axis}).", pred[:axis] + pred[axis + 1 :], gt
