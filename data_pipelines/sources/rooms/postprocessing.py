"""Simulates the image pipeline of a consumer camera."""

import io

import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from PIL import Image

from data_pipelines.sources.rooms.cameras import PixelGrid


def simulate_camera_output(
    rng: Generator, radiance: Float[np.ndarray, "3 rows columns"], grid: PixelGrid
) -> bytes:
    """Applies white balance, exposure, vignetting, a tone curve and noise, and returns a JPEG."""
    channel_means = np.minimum(radiance[:, ::4, ::4], 2).mean(axis=(1, 2)) + 1e-4
    # Automatic white balance removes only part of a colour cast.
    white_balance = (channel_means.mean() / channel_means) ** rng.uniform(0.1, 0.6) * rng.normal(
        1, 0.035, 3
    )
    # The gain is capped, so that dark furniture does not overexpose the walls.
    gains = white_balance * rng.uniform(0.18, 0.42) / max(channel_means.mean(), 0.28)
    squared_radii = np.square(grid.compute_rays()).sum(axis=0).reshape(grid.rows, grid.columns)
    exposed = (
        radiance
        * gains.astype(np.float32)[:, None, None]
        / (1 + rng.uniform(0, 0.7) * squared_radii)
    )
    tones = np.sqrt(np.minimum(exposed * 1.3 / (1 + 0.35 * exposed), 1))
    tones += rng.uniform(0.1, 0.8) * tones * (1 - tones) * (2 * tones - 1)
    tones += (rng.random(tones.shape[1:], np.float32) - 0.5) * rng.uniform(0.004, 0.03)
    channels = [
        Image.fromarray(channel) for channel in np.clip(tones * 255 + 0.5, 0, 255).astype(np.uint8)
    ]
    file = io.BytesIO()
    Image.merge("RGB", channels).save(file, "JPEG", quality=int(rng.integers(82, 96)))
    return file.getvalue()
