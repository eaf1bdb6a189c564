"""The cases, from real models and pipelines."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.harness.case import Case

_DTYPES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16", "u8": "uint8", "i8": "int8"}


def cases(
    label: str, op: str, shape: tuple[int, ...], variants: str, *, backward: bool = True,
    data: dict[str, Any] | None = None, **options: Any,
) -> Iterator[Case]:  # fmt: skip
    """One case for each of `variants`, such as `"NHWC NCHW:bf16"`. Integers run forward only."""
    for variant in variants.split():
        layout, _, short = variant.partition(":")
        dtype = _DTYPES[short or "f32"]
        passes = (False, True) if backward and "float" in dtype else (False,)
        yield Case(label, op, shape, options, layout, dtype, data or {}, passes)


def _pool(
    op: str, label: str, shape: tuple[int, ...], variants: str, *sliding: int, **options: Any
) -> Iterator[Case]:
    named: dict[str, Any] = dict(zip(("window_shape", "strides", "padding"), sliding, strict=True))
    return cases(label, op, shape, variants, **named, **options)


_max, _avg = partial(_pool, "max_pool"), partial(_pool, "avg_pool")


def _resize(
    label: str,
    shape: tuple[int, ...],
    variants: str,
    size: tuple[int, ...],
    how: str,
    **options: Any,
) -> Iterator[Case]:
    convention, method = how.split()
    return cases(
        label, "resize", shape, variants, size=size, method=method, convention=convention, **options
    )


def _conv(
    shape: tuple[int, ...], variants: str, density: float, label: str, **options: Any
) -> Iterator[Case]:
    data = {"window": 3, "features": shape[1], "density": density}
    return cases(
        f"{label}-{density:.0%}",
        "mask_conv",
        shape,
        variants,
        data=data,
        strides=1,
        padding=1,
        **options,
    )


def _depthwise(shape: tuple[int, ...], variants: str, window: int, stride: int) -> Iterator[Case]:
    return cases(
        f"gpu-depthwise-{window}x{window}-stride-{stride}",
        "mask_conv",
        shape,
        variants,
        data={"window": window, "features": shape[1]},
        strides=stride,
        padding=window // 2,
        groups=shape[1],
    )


# fmt: off
_LARGE = (32, 32, 128, 128)
_FULL_HD = (4, 3, 1080, 1920)

SUITE = [
    *_max("3x3-large", _LARGE, "NCHW NHWC", 3, 1, 0),
    *_max("3x3-large-all-ties", _LARGE, "NCHW", 3, 1, 0, ties="all"),
    *_max("resnet-stem", (8, 64, 112, 112), "NCHW NHWC NHWC:bf16 NCHW:bf16 NHWC:u8", 3, 2, 1),
    *_max("vgg", (8, 128, 112, 112), "NHWC NCHW", 2, 2, 0),
    *_max("yolo-spp", (4, 256, 20, 20), "NHWC", 13, 1, 6),
    *_max("yolo-sppf", (8, 256, 20, 20), "NCHW NHWC:f16", 5, 1, 2),
    *_max("lenet-tiny", (16, 16, 10, 10), "NHWC", 2, 2, 0),
    *_max("segnet-indices", (2, 64, 180, 240), "NCHW NHWC", 2, 2, 0, return_indices=True,
          backward=False),
    *_max("dilated", (4, 64, 64, 64), "NHWC NCHW", 3, 1, 1, dilation=2),
    *_max("audio-m5", (8, 128, 8000), "NCW NWC", 4, 4, 0),
    *_max("video-c3d", (2, 64, 16, 56, 56), "NCDHW NDHWC", 2, 2, 0),

    *_avg("inception", (8, 192, 35, 35), "NHWC NCHW NHWC:bf16", 3, 1, 1),
    *_avg("densenet", (8, 128, 56, 56), "NHWC NCHW NHWC:i8", 2, 2, 0),
    *_avg("poolformer", (8, 64, 56, 56), "NCHW", 3, 1, 1, count_include_pad=False),
    *_avg("ssim", (4, 3, 256, 256), "NCHW NHWC", 11, 1, 0),
    *_avg("audio-melgan", (16, 1, 65536), "NCW", 4, 2, 1, count_include_pad=False),
    *_avg("video", (2, 32, 16, 56, 56), "NDHWC", 3, 2, 1),

    *cases("pspnet", "adaptive_avg_pool", (2, 512, 60, 60), "NHWC NCHW", output_size=(6, 6)),
    *cases("resnet-head", "adaptive_avg_pool", (32, 2048, 7, 7), "NCHW NHWC:bf16",
           output_size=(1, 1)),
    *cases("uneven", "adaptive_avg_pool", (8, 256, 38, 50), "NHWC", output_size=(7, 7)),
    *cases("spp-net", "adaptive_max_pool", (16, 256, 13, 13), "NCHW", output_size=(4, 4)),
    *cases("cbam", "adaptive_max_pool", (8, 256, 56, 56), "NHWC", output_size=(1, 1)),
    *cases("segnet", "max_unpool", (2, 64, 90, 120), "NCHW NHWC", output_size=(180, 240)),

    *_resize("unet-linear-x2", (4, 128, 64, 64), "NHWC NCHW NHWC:bf16 NCHW:bf16", (128, 128),
             "torch linear"),
    *_resize("fpn-nearest-x2", (2, 256, 50, 76), "NHWC NCHW NHWC:bf16", (100, 152), "jax nearest"),
    *_resize("deeplab-logits", (2, 21, 65, 65), "NCHW NHWC", (513, 513), "torch linear",
             align_corners=True),
    *_resize("vit-positions-cubic", (1, 768, 14, 14), "NHWC", (24, 24), "torch cubic"),
    *_resize("super-res-cubic", (4, 3, 128, 128), "NCHW", (512, 512), "torch cubic"),
    *_resize("clip-aa-cubic", (4, 3, 720, 1280), "NCHW NHWC", (224, 224), "jax cubic"),
    *_resize("imagenet-aa-linear", _FULL_HD, "NHWC:u8 NCHW:u8", (224, 224), "torch linear",
             antialias=True),
    *_resize("pillow-cubic", (8, 3, 375, 500), "NHWC:u8", (224, 224), "pillow cubic"),
    *_resize("thumbnail-lanczos3", (2, 3, 1080, 1920), "NHWC:u8", (270, 480), "pillow lanczos3"),
    *_resize("to-float-aa", (8, 3, 480, 640), "NHWC:u8", (224, 224), "jax linear"),
    *_resize("detector-linear", _FULL_HD, "NHWC:u8", (400, 704), "opencv linear"),
    *_resize("frame-area", _FULL_HD, "NHWC:u8", (360, 640), "opencv area"),
    *_resize("pyramid-area", (4, 3, 512, 512), "NCHW", (200, 200), "torch area"),
    *_resize("upscale-lanczos3", (2, 3, 256, 256), "NHWC", (512, 512), "jax lanczos3"),
    *_resize("labels-nearest", (8, 1, 1024, 2048), "NCHW:u8", (512, 1024), "torch nearest"),
    *_resize("audio-linear", (8, 80, 800), "NCW", (3200,), "torch linear"),
    *_resize("volume-linear-x2", (1, 32, 24, 48, 48), "NCDHW NDHWC", (48, 96, 96), "torch linear"),
    *_resize("cifar-tiny", (1, 3, 32, 32), "NHWC", (64, 64), "torch linear"),

    *cases("edit", "mask_propagate", (8, 1, 512, 512), "NCHW:u8", data={"density": 0.05},
           window_shape=3, strides=1, padding=1),
    *_conv((4, 64, 128, 128), "NHWC", 0.1, "video"),
    *_conv((2, 128, 64, 64), "NCHW", 0.25, "edit"),
    *_conv((4, 128, 56, 56), "NHWC", 0.25, "depthwise", groups=128),
    *cases("random-crop", "roi_copy", (32, 3, 256, 256), "NHWC:u8 NCHW", size=(224, 224)),
    *cases("mask-rcnn", "roi_align", (1, 256, 200, 304), "NHWC NCHW", data={"boxes": 512},
           output_size=(7, 7), aligned=True, sampling_ratio=2),
]

# These fill a card, as the batches that suit a CPU do not.
GPU_SUITE = [
    *_max("3x3-large", _LARGE, "NCHW NHWC", 3, 1, 0),
    *_max("3x3-large-all-ties", _LARGE, "NCHW NHWC", 3, 1, 0, ties="all"),
    *_max("gpu-resnet-stem", (64, 64, 112, 112), "NCHW NHWC NCHW:bf16 NHWC:bf16", 3, 2, 1),
    *_avg("gpu-inception", (128, 192, 35, 35), "NCHW NHWC NCHW:bf16 NHWC:bf16", 3, 1, 1),
    *_resize("gpu-linear-x2", (16, 128, 64, 64), "NCHW NHWC NCHW:bf16 NHWC:bf16", (128, 128),
             "torch linear"),
    *_resize("gpu-cubic-x2", (16, 128, 64, 64), "NCHW NHWC NCHW:bf16 NHWC:bf16", (128, 128),
             "torch cubic"),
    *_resize("gpu-aa-linear", (32, 3, 1080, 1920), "NHWC:u8 NCHW:u8", (224, 224), "torch linear",
             antialias=True),
    *_conv((8, 128, 256, 256), "NHWC:bf16", 0.1, "gpu"),
    *_conv((8, 128, 256, 256), "NHWC:bf16", 0.25, "gpu"),
    *_depthwise((128, 144, 56, 56), "NHWC:bf16 NHWC", 3, 1),
    *_depthwise((128, 96, 56, 56), "NHWC:bf16", 3, 2),
    *_depthwise((128, 672, 14, 14), "NHWC:bf16", 5, 1),
    *_depthwise((128, 144, 56, 56), "NHWC:bf16", 5, 2),
    *_depthwise((128, 192, 28, 28), "NHWC:bf16 NHWC", 7, 1),
]
# fmt: on
