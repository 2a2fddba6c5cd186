"""Sets of columns that may be tied by an equation, found without trying every set."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

SEARCHED_ROWS = 400
MOST_TERMS = 12
SHORTLIST = 12
NARROW = 40  # columns: up to so many, weak leads are followed, and every triple is tried
LONGEST_SUM = 60
EXACT = 1e-6  # of a column's spread


class Features(NamedTuple):
    """Columns, their logarithms or their products."""

    values: np.ndarray  # (features, rows), with NaN in the holes
    rounding: np.ndarray  # the same shape: the standard deviation that rounding leaves
    columns: np.ndarray  # (features, 2): those that each is made of, or one twice


def fullest(values: np.ndarray, most: int) -> np.ndarray:
    return np.isnan(values).sum(0).argsort(kind="stable")[:most]


def pursued(features: Features, targets: np.ndarray) -> Iterator[list[list[int]]]:
    """For each of the targets, growing sets of features that explain it as rounding allows.

    Each step adds the feature that explains most of what is left (orthogonal matching pursuit).
    """
    rows = fullest(features.values, SEARCHED_ROWS // (1 + (len(features.values) > 4 * NARROW)))
    values, noise = _standardised(*(each[:, rows] for each in features[:2]))
    seen = ~np.isnan(values)
    values = np.nan_to_num(values)
    chosen = targets[values[targets].any(1), None]
    owners = features.columns
    clashes = (owners[:, None, :, None] == owners[None, :, None]).any((2, 3))
    found: dict[int, list[list[int]]] = {}
    least_gain = 0.005 if owners.max() < NARROW else 0.07
    for size in range(min(MOST_TERMS + 1, len(values))):
        if not len(chosen):
            break
        design = values[chosen]
        target = design[:, 0].copy()
        design[:, 0] = 1
        used = seen[chosen].all(1)
        for again in (True, True, False) if size else (False,):
            weighted = design * used[:, None]
            solver = np.linalg.inv(weighted @ design.mT + 1e-11 * np.eye(size + 1)) @ weighted
            slopes = solver @ target[..., None]
            errors = target - (slopes.mT @ design)[:, 0]
            used = _without_typos(errors, seen[chosen].all(1)) if again else used
        count = used.sum(1)
        errors = errors * used
        left = np.sqrt(np.square(errors).sum(1) / np.maximum(count - size - 1, 1))
        floor = np.sqrt(noise[chosen[:, 0]] + (slopes[:, 1:, 0] ** 2 * noise[chosen[:, 1:]]).sum(1))
        # Without its rare values, a column may have nothing left to explain.
        varies = (target**2 * used).sum(1) - (target * used).sum(1) ** 2 / count.clip(
            min=1
        ) > 0.3 * count
        for own in chosen[
            (left < np.minimum(2 * floor, 0.2) + EXACT) & (count > size + 2) & varies
        ]:
            found.setdefault(own[0], []).append(own.tolist())
        going = (left > EXACT) & (count > size + 4)
        chosen, design, solver, errors, used, left, floor = (
            each[going] for each in (chosen, design, solver, errors, used, left, floor)
        )
        best, gain, count = _next_terms(
            values, seen, clashes[chosen].any(1), design, solver, errors, used
        )
        clear = gain * count > np.where(left < 2 * floor, 20, 5)
        chosen = np.column_stack([chosen, best])[clear & (gain > least_gain)]
    yield from found.values()


def all_together(features: Features) -> Iterator[list[list[int]]]:
    """The same from the whole rows of a narrow table, for terms that say little one by one."""
    values, noise = _standardised(
        *(each[:, fullest(features.values, SEARCHED_ROWS)] for each in features[:2])
    )
    values = values[:, ~np.isnan(values).any(0)]
    if len(values) <= NARROW and values.shape[1] > len(values) + 1:
        axes, sizes, _ = np.linalg.svd(values - values.mean(1, keepdims=True), full_matrices=False)
        if sizes[-1] ** 2 / values.shape[1] < min(2 * axes[:, -1] ** 2 @ noise, 0.01) + EXACT**2:
            yield [np.argsort(-np.abs(axes[:, -1])).tolist()]


def _standardised(values: np.ndarray, rounding: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Without values so far out that one could decide a fit, and each feature's rounding."""
    ordered = np.sort(values)
    last = np.maximum((~np.isnan(values)).sum(1, keepdims=True) - 1, 0)
    low, high = (np.take_along_axis(ordered, (q * last).astype(int), 1) for q in (0.03, 0.98))
    far = (high > low) & ((values > 2 * high - low) | (values < 2 * low - high))
    seen = ~np.isnan(values) & ~far
    count = seen.sum(1, keepdims=True).clip(min=1)
    centred = np.where(seen, values - np.where(seen, values, 0).sum(1, keepdims=True) / count, 0)
    variance = np.square(centred).sum(1, keepdims=True) / count + 1e-300
    noise = np.where(seen, rounding**2, 0).sum(1, keepdims=True) / count / variance
    return np.where(seen, centred / np.sqrt(variance), np.nan), noise[:, 0].clip(max=1e6)


def _without_typos(errors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    sizes = np.where(rows, np.abs(errors), np.inf)
    place = (0.93 * (rows.sum(1, keepdims=True) - 1)).astype(int).clip(min=0)
    return rows & (sizes <= 2 * np.take_along_axis(np.sort(sizes), place, 1) + 1e-9)


def _next_terms(
    values: np.ndarray,
    seen: np.ndarray,
    taken: np.ndarray,
    design: np.ndarray,
    solver: np.ndarray,
    errors: np.ndarray,
    used: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best feature for each set, the share that it would explain, and in how many rows."""
    sets = np.arange(len(taken))[:, None]
    scores = (errors @ values.T) ** 2 / (errors**2 @ seen.T + 1e-300)
    scores /= (used @ values.T**2 + 1e-9) ** 0.5
    scores[taken] = -1
    length = min(len(values), SHORTLIST)
    shortlist = np.argpartition(-scores, length - 1)[:, :length]
    known = seen[shortlist] & used[:, None]
    # What is new in each, beyond the features already chosen. Its holes take the fitted values.
    single = np.float32
    own, design, solver, errors = (
        each.astype(single) for each in (values.astype(single)[shortlist], design, solver, errors)
    )
    fitted = own @ solver.mT @ design
    for _ in range(0 if seen.all() else 2):
        fitted = np.where(known, own, fitted) @ solver.mT @ design
    new = (own - fitted) * known
    errors = errors / (np.abs(errors).max(1, keepdims=True, initial=0) + single(1e-30))
    count = known.sum(2)
    sizes = np.einsum("tcn,tcn->tc", new, new) + 1e-9 * count + 1e-30
    gains = (new @ errors[..., None])[..., 0] ** 2 / sizes
    gains /= (known.astype(single) @ errors[..., None] ** 2)[..., 0] + 1e-30
    gains[(scores[sets, shortlist] < 0) | (count < design.shape[1] + 3)] = 0
    best = sets[:, 0], (gains - 3 / (count + 1)).argmax(1)
    return shortlist[best], gains[best], count[best]


def plain_sums(values: np.ndarray, steps: np.ndarray) -> Iterator[tuple[int | None, list[int]]]:
    """Columns whose sum is another, or else a constant: neighbours, and triples.

    With nothing to fit, a few whole rows are evidence enough.
    """
    values = values[:, fullest(values, 250)]
    count = len(values)
    scale = np.nan_to_num(np.abs(values)).max(1)
    sums, slack = values.copy(), 1e-6 * scale + steps / 2
    starts = np.arange(count)
    for length in range(2, min(LONGEST_SUM, count) + 1):
        going = (starts + length <= count) & ((~np.isnan(sums)).sum(1) >= 4)
        starts, sums, slack = starts[going], sums[going], slack[going]
        added = starts + length - 1
        sums += values[added]
        slack += 1e-6 * scale[added] + steps[added] / 2
        middle = np.sort(sums)[np.arange(len(sums)), (~np.isnan(sums)).sum(1) // 2]
        beside = [starts - 2, starts - 1, added + 1, added + 2, 0 * starts, 0 * starts + count - 1]
        for totals in (None, *beside):
            if totals is not None:
                totals = totals.clip(0, count - 1)
            errors = np.abs(sums - (middle[:, None] if totals is None else values[totals]))
            # Whole numbers add up exactly, unless they are shares of a hundred.
            exact = (steps[starts] >= 1) & ((middle != 100) | (totals is not None))
            close = (errors <= np.where(exact, 0, slack)[:, None]).sum(1)
            rows = (~np.isnan(errors)).sum(1)
            telling = ((errors <= slack[:, None]) & (sums != 0)).sum(1)
            for place in np.flatnonzero(
                (close >= 0.93 * rows) & (telling >= np.maximum(4, rows / 10))
            ):
                parts = list(range(starts[place], added[place] + 1))
                if (total := None if totals is None else int(totals[place])) not in parts:
                    yield total, parts
    if count <= NARROW:
        some = values[:, :80]
        first, second = np.triu_indices(count, 1)
        errors = np.abs((some[first] + some[second])[:, None] - some)
        close = (errors <= 1e-6 * scale[:, None]).sum(2)
        telling = ((errors <= 1e-6 * scale[:, None]) & (some != 0)).sum(2)
        for pair, total in np.argwhere(
            (close >= 0.9 * (~np.isnan(errors)).sum(2)) & (telling >= 4)
        ):
            if total not in (parts := [int(first[pair]), int(second[pair])]):
                yield int(total), parts
