"""How the notebooks show images."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib_inline.backend_inline import set_matplotlib_formats

# Photographs are ten times smaller as JPEG than as PNG.
set_matplotlib_formats("jpeg", pil_kwargs={"quality": 85})


def show(images, width=10, **style):
    """Draws `{title: image}` in a row, and returns the axes. Colours are uint8, or in 0..1."""
    rows, columns = np.shape(next(iter(images.values())))[:2]
    height = width / len(images) * rows / columns + 0.4
    _, axes = plt.subplots(
        1, len(images), figsize=(width, height), dpi=90, layout="constrained", squeeze=False
    )
    for axis, (title, image) in zip(axes[0], images.items(), strict=True):
        image = np.asarray(image)
        if image.ndim == 3 and image.dtype != np.uint8:
            image = image.clip(0, 1)
        axis.imshow(image, **{"cmap": "gray", **style})
        axis.set_title(title, fontsize=10)
        axis.axis("off")
    return axes[0]
