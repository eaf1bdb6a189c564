"""The recipes of the pages on input pipelines and on regions."""

import jax
import numpy as np
import torch
import torch.nn.functional as F

import jaxops
from tests.support.checks import assert_close, assert_equal
from tests.support.recipes import as_users_have_it, centre_crop_in_pillow, in_pillow, recipes_of

PIPELINES, REGIONS = recipes_of("pipelines.md"), recipes_of("regions.md")
SIZES = [(375, 500), (640, 427), (97, 301), (256, 259)]
PHOTOS = [np.random.default_rng(size).integers(0, 256, (*size, 3), np.uint8) for size in SIZES]
CANVAS, KEY = PIPELINES.on_canvas(PHOTOS), 7


def assert_pillows(actual, photos, scaled, offsets, fill=0):
    placements = zip(photos, np.asarray(scaled).tolist(), np.asarray(offsets).tolist(), strict=True)
    assert_equal(actual, np.stack([in_pillow(*p, actual.shape[1:3], fill) for p in placements]))


@as_users_have_it()
def test_random_resized_crop():
    key = jax.random.key(KEY)
    start, extent = jax.device_get(jax.jit(PIPELINES.random_boxes)(key, CANVAS[1]))
    assert (start >= 0).all()
    assert (start + extent <= SIZES).all()
    assert np.allclose(np.log(extent[:, 0] / extent[:, 1]), 0, atol=0.3)
    boxes = [
        p[y : y + h, x : x + w] for p, (y, x), (h, w) in zip(PHOTOS, start, extent, strict=True)
    ]
    assert_pillows(PIPELINES.random_resized_crop(key, *CANVAS), boxes, [(224, 224)] * 4, 0 * start)


@as_users_have_it()
def test_short_side_then_a_centre_crop():
    assert_equal(PIPELINES.centre_crop(*CANVAS), np.stack(list(map(centre_crop_in_pillow, PHOTOS))))


@as_users_have_it()
def test_letterbox():
    y, scaled, margin = PIPELINES.letterbox(*CANVAS)
    assert_equal((scaled[0], margin[0]), (np.int32([480, 640]), np.int32([80, 0])))
    assert_pillows(y, PHOTOS, scaled, -margin, 114)


@as_users_have_it()
def test_large_scale_jitter():
    y, scaled, offset = PIPELINES.large_scale_jitter(jax.random.key(KEY), *CANVAS)
    assert scaled.max(1).min() < 1024 < scaled.max()
    assert_pillows(y, PHOTOS, scaled, offset, 128)


@as_users_have_it()
def test_each_box_is_sampled_on_the_level_of_its_size():
    rng, sides = np.random.default_rng(0), np.float32([10, 111, 112, 223, 224, 447, 448, 2000])
    levels, index = np.int32([0, 0, 1, 1, 2, 2, 3, 3]), np.arange(8, dtype=np.int32) % 2
    boxes = 16 + np.outer(sides, np.float32([0, 0, 2, 0.5]))
    assert_equal(REGIONS.assign_levels(boxes), levels)
    features = [rng.standard_normal((2, 32 >> i, 48 >> i, 2), np.float32) for i in range(4)]
    options = {"aligned": False, "sampling_ratio": 2}
    expected = [
        jaxops.roi_align(features[j][i], box[None], (7, 7), spatial_scale=0.25 / 2**j, **options)
        for box, i, j in zip(boxes, index, levels, strict=True)
    ]
    assert_close(REGIONS.multi_scale_roi_align(features, boxes, index), np.concatenate(expected))


@as_users_have_it()
def test_pasted_masks_are_torchvisions_by_their_definition():
    masks = np.random.default_rng(0).random((3, 14, 14), np.float32)
    boxes = np.float32([[5.2, 9.7, 40.1, 21.3], [-8.4, 20.5, 11.9, 55.6], [30.1, 3.3, 33.8, 8.2]])
    expected = np.zeros((3, 140, 150), np.float32)  # the image, with margins of 50
    for mask, box, image in zip(masks, boxes, expected, strict=True):
        centre, half = (box[:2] + box[2:]) / 2, (box[2:] - box[:2]) / 2 * 16 / 14
        (left, top), (right, bottom) = np.int64([centre - half, centre + half]) + 50
        padded = F.pad(torch.tensor(mask), (1, 1, 1, 1))[None, None]
        size = (bottom - top + 1, right - left + 1)
        image[top : bottom + 1, left : right + 1] = F.interpolate(padded, size, mode="bilinear")[
            0, 0
        ]
    assert_close(REGIONS.paste_masks(masks, boxes, (40, 50)), expected[:, 50:90, 50:100])


@as_users_have_it()
def test_sliding_windows_of_a_pointwise_model_give_its_result_on_the_volume():
    volume = np.random.default_rng(0).standard_normal((5, 13, 20, 2), np.float32)

    def model(x):
        return jax.nn.softmax(x @ np.float32([[1, 2, 3], [3, -1, 0]]))

    tiled = jax.jit(lambda x: REGIONS.sliding_window(model, x, (8, 8, 8), 6))
    assert_close(tiled(volume), model(volume))
