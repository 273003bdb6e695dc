"""The contracts, written out slowly in plain torch."""

import itertools
import math

import torch
from torchvision.models.detection._utils import Matcher


def _terms(maps, y, x, fade):
    """The four weighted terms of a bilinear sample of [C, H, W] maps."""
    height, width = maps.shape[1:]
    if not (-1 <= y <= height and -1 <= x <= width):
        return [maps[:, 0, 0] * 0]
    y, x = max(y, 0), max(x, 0)
    if not fade:
        y, x = min(y, height - 1), min(x, width - 1)
    padded = torch.nn.functional.pad(maps, (0, 2, 0, 2), "constant" if fade else "replicate")
    rows = [(int(y), 1 - y % 1), (int(y) + 1, y % 1)]
    columns = [(int(x), 1 - x % 1), (int(x) + 1, x % 1)]
    return [a * b * padded[:, i, j] for (i, a), (j, b) in itertools.product(rows, columns)]


def _bins(start, length, bins, ratio):
    count = ratio if ratio > 0 else max(math.ceil(length / bins), 0)
    step = length / bins
    return [[start + (i + (j + 0.5) / count) * step for j in range(count)] for i in range(bins)]


def roi_align(input, rois, size, scale, ratio, convention, mode="avg"):
    pooled = []
    for image, *box in rois.tolist():
        axes = []
        for low, high, bins, side in zip(box[1::-1], box[:1:-1], size, input.shape[2:]):
            factor = scale * side if convention == "normalized" else scale
            length = (high - low) * factor
            start = low * factor - (0.5 if convention == "aligned" else 0)
            axes.append(
                _bins(start, max(length, 1) if convention == "legacy" else length, bins, ratio)
            )
        for ys, xs in itertools.product(*axes):
            maps = input[int(image)]
            samples = [_terms(maps, y, x, convention == "normalized") for y in ys for x in xs]
            values = sum(samples, []) if mode == "onnx_max" else [sum(terms) for terms in samples]  # noqa: RUF017
            stacked = torch.stack(values or [maps[:, 0, 0] * 0])
            pooled.append(stacked.mean(0) if mode == "avg" else stacked.max(0).values)
    return torch.stack(pooled).view(len(rois), *size, -1).permute(0, 3, 1, 2)


def roi_pool_normalized(input, rois, size, scale):
    pooled = []
    for image, *box in rois:
        axes = []
        for low, high, bins, side in zip(box[1::-1], box[:1:-1], size, input.shape[2:]):
            first, last = (low * scale * side).trunc(), (high * scale * side).trunc()
            edges = first + (torch.arange(bins + 1) * ((last - first).clamp(min=1) / bins)).trunc()
            axes.append(list(itertools.pairwise(edges.clamp(0, side).int().tolist())))
        for (top, bottom), (left, right) in itertools.product(*axes):
            pixels = input[int(image), :, top:bottom, left:right].flatten(1)
            pooled.append(pixels.max(1).values if pixels.numel() else pixels.sum(1))
    return torch.stack(pooled).view(len(rois), *size, -1).permute(0, 3, 1, 2)


def crop_and_resize(image, boxes, indices, size, method, outside):
    """Differentiable in the boxes too."""
    taps, inside = [], []
    for axis, count in enumerate(size):
        last = image.shape[1 + axis] - 1
        along = torch.linspace(0, 1, count, dtype=boxes.dtype) if count > 1 else torch.tensor([0.5])
        at = torch.lerp(boxes[:, axis, None], boxes[:, 2 + axis, None], along.to(boxes)) * last
        inside.append((at >= 0) & (at <= last))
        at = (at + 0.5).floor() if method == "nearest" else at
        low = at.detach().floor().clamp(0, last).long()
        taps.append([(low, 1 - (at - low)), ((low + 1).clamp(max=last), at - low)])
    crops = 0
    for (y, a), (x, b) in itertools.product(*taps):
        pixels = image[indices[:, None, None], y[:, :, None], x[:, None]]
        crops = crops + (a[:, :, None] * b[:, None])[..., None] * pixels
    return crops.where((inside[0][:, :, None] & inside[1][:, None])[..., None], outside)


def max_pool(input, kernel, strides, pads, dilations):
    """Values and flat indices, from the stacked taps of the padded input."""
    rank = len(kernel)
    widths = [pads[axis + end] for axis in reversed(range(rank)) for end in (0, rank)]
    lowest = -math.inf if input.is_floating_point() else torch.iinfo(input.dtype).min
    planes = []
    for tensor, fill in ((input, lowest), (torch.arange(input.numel()).view(input.shape), -1)):
        taps = torch.nn.functional.pad(tensor.double(), widths, value=fill)
        for axis, (k, s, d) in enumerate(zip(kernel, strides, dilations)):
            taps = taps.unfold(2 + axis, d * (k - 1) + 1, s)[..., ::d]
        planes.append(taps.flatten(2 + rank))
    values, indices = planes
    best = values.amax(-1, keepdim=True)
    first = (((values == best) | values.isnan()) & (indices >= 0)).byte().argmax(-1, keepdim=True)
    return values.gather(-1, first)[..., 0], indices.gather(-1, first)[..., 0].long()


def roi_align_rotated(input, rois, size, scale, ratio):
    pooled = []
    for image, cx, cy, width, height, degrees in rois.tolist():
        maps = input[int(image)]
        cos = math.cos(math.radians(degrees))
        sin = math.sin(math.radians(degrees))
        axes = [
            _bins(-side * scale / 2, side * scale, n, ratio)
            for side, n in zip((height, width), size)
        ]
        for vs, us in itertools.product(*axes):
            points = [
                (v * cos - u * sin + cy * scale - 0.5, v * sin + u * cos + cx * scale - 0.5)
                for v in vs
                for u in us
            ]
            samples = [sum(_terms(maps, y, x, False)) for y, x in points]
            pooled.append(torch.stack(samples or [maps[:, 0, 0] * 0]).mean(0))
    return torch.stack(pooled).view(len(rois), *size, -1).permute(0, 3, 1, 2)


def corners(boxes):
    """[N, 4, 2] in float64, clockwise from the top left."""
    cx, cy, width, height, degrees = boxes.double()[:, None].unbind(-1)
    u = width * torch.tensor([-0.5, 0.5, 0.5, -0.5])
    v = height * torch.tensor([-0.5, -0.5, 0.5, 0.5])
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    return torch.stack([cx + u * cos + v * sin, cy - u * sin + v * cos], -1)


def polygon_areas(outlines):
    """Of [N, corners, 2] outlines: each one's [N, 1], and each pair's intersection [N, N]."""
    outlines = outlines.double() - outlines[0, 0]
    areas, shared = _signed_area(outlines), 0
    # Every outline is clipped to each triangle of every other's fan, which may be concave.
    for i in range(1, outlines.size(1) - 1):
        triangles, clipped = outlines[:, [0, i, i + 1]], outlines[:, None]
        turn = _signed_area(triangles).sign()
        for start, end in zip(triangles.unbind(1), triangles.roll(-1, 1).unbind(1)):
            clipped = _left_part(clipped, start[:, None], ((end - start) * turn[:, None])[:, None])
        shared = shared + _signed_area(clipped) * turn
    shared = shared * areas.sign() * areas.sign()[:, None]
    return areas.abs()[:, None], shared.where(shared > 1e-11, 0)


def _cross(a, b):
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def _signed_area(outlines):
    spokes = outlines - outlines[..., :1, :]
    return _cross(spokes, spokes.roll(-1, -2)).sum(-1) / 2


def _left_part(outlines, start, direction):
    """Cuts each edge where it crosses a line, and moves the corners on its right onto it."""
    normal = torch.nn.functional.normalize(direction.flip(-1) * torch.tensor([-1, 1]), dim=-1)
    heights = ((outlines - start) * normal).sum(-1, keepdim=True)
    moved = outlines - heights.clamp(max=0) * normal
    following = heights.roll(-1, -2)
    cuts = outlines + (outlines.roll(-1, -2) - outlines) * heights / (heights - following)
    cuts = cuts.where((heights < 0) != (following < 0), moved)
    return torch.stack([moved, cuts], -2).flatten(-3, -2)


def area_ratio(metric, shared, first, second):
    wholes = {"iou": first + second - shared, "iof": first, "ios": torch.minimum(first, second)}
    return (shared / wholes[metric].where(wholes[metric] > 0, 1)).expand_as(shared)


def rotated_iou(boxes):
    areas, shared = polygon_areas(corners(boxes))
    return shared / (areas + areas.T - shared)


def aligned_overlap(boxes1, boxes2, metric):
    """Of [N, 2 * axes] with [M, 2 * axes] boxes."""
    (low1, high1), (low2, high2) = boxes1[:, None].chunk(2, -1), boxes2[None].chunk(2, -1)
    shared = (high1.minimum(high2) - low1.maximum(low2)).relu().prod(-1)
    first, second = (high1 - low1).prod(-1), (high2 - low2).prod(-1)
    if metric not in ("giou", "diou"):
        return area_ratio(metric, shared, first, second)
    union, hull = first + second - shared, high1.maximum(high2) - low1.minimum(low2)
    if metric == "giou":
        return shared / union - 1 + union / hull.prod(-1)
    distance = ((low1 + high1 - low2 - high2) / 2).square().sum(-1)
    return shared / union - distance / (hull.square().sum(-1) + 1e-7)


def groups(overlaps, scores, threshold):
    """What is kept and each one's owner, where overlaps[i, j] is that of a better i with j."""
    kept, owners = [], torch.full(scores.shape, -1)
    for index in scores.argsort(descending=True, stable=True).tolist():
        if owners[index] < 0:
            kept.append(index)
            owners[(owners < 0) & (overlaps[index].double() > threshold)] = index
            owners[index] = index
    return torch.tensor(kept, dtype=torch.int64), owners


def greedy(overlaps, scores, threshold):
    """NMS from a matrix of overlaps."""
    kept, alive = [], torch.ones(len(scores), dtype=torch.bool)
    for index in scores.argsort(descending=True, stable=True).tolist():
        if alive[index]:
            kept.append(index)
            alive &= ~(overlaps[index] > threshold)
    return torch.tensor(kept, dtype=torch.int64)


def soft_nms(overlaps, scores, iou_threshold, sigma, score_threshold, method):
    overlaps = overlaps.nan_to_num(0).clamp(min=0)
    if method == "gaussian":
        factors = (-overlaps.square() / sigma).exp()
    else:
        factors = 1 - overlaps.where(overlaps.double() > iou_threshold, 0)
    kept, final, scores = [], [], scores.clone()
    while (alive := scores > score_threshold).any():
        kept.append(scores.where(alive, -math.inf).argmax().item())
        final.append(scores[kept[-1]].item())
        scores = (scores * factors[kept[-1]]).where(alive, -math.inf)
        scores[kept[-1]] = -math.inf
    return torch.tensor(kept, dtype=torch.int64), torch.tensor(final, dtype=scores.dtype)


def run_lengths(mask):
    """COCO's uncompressed counts: down the columns, and zeros first."""
    values, runs = mask.T.flatten().bool().unique_consecutive(return_counts=True)
    return [0] * int(values[0]) + runs.tolist()


def rle_text(runs):
    """Five bits to a character, low ones first. From the fourth on, runs are differences."""
    codes = []
    for i, run in enumerate(runs):
        value = run - runs[i - 2] if i > 2 else run
        while not -16 <= value < 16:
            codes.append(value % 32 + 32)
            value >>= 5
        codes.append(value % 32)
    return "".join(chr(48 + code) for code in codes)


def encode_rle(masks):
    return [{"size": [*m.shape], "counts": rle_text(run_lengths(m))} for m in masks.cpu()]


def matches(overlaps, high, low, low_quality):
    """torchvision's Matcher, but that a target which touches no anchor claims none."""
    found = Matcher(high, low)(overlaps)
    claimed = ((overlaps == overlaps.amax(1, keepdim=True)) & (overlaps > 0)).any(0)
    return torch.where(claimed & low_quality, overlaps.argmax(0), found)
