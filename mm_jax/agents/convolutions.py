"""A 3 x 3 convolution without padding, whose weight gradient on a CPU is a few matrix products.

XLA takes that gradient as another convolution, with a window as large as the picture, which on a
CPU takes two to four times as long.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

# So few pictures at a time that their copies stay in the cache.
_CHUNK = 8


def _convolve(images: Array, kernel: Array, stride: int) -> Array:
    # A CPU's kernels take channels in pairs, and an odd one costs as much as all the rest.
    if images.shape[-1] % 2:
        images = jnp.pad(images, ((0, 0), (0, 0), (0, 0), (0, 1)))
        kernel = jnp.pad(kernel, ((0, 0), (0, 0), (0, 1), (0, 0)))
    return lax.conv_general_dilated(
        images, kernel, (stride, stride), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _outer_sum(left: list[Array], right: list[Array]) -> Array:
    first, second = (jnp.concatenate(each, axis=-1) for each in (left, right))
    return first.reshape(-1, first.shape[-1]).T @ second.reshape(-1, second.shape[-1])


def _from_patches(images: Array, cotangent: Array, stride: int) -> Array:
    rows, columns = (stride * (side - 1) + 1 for side in cotangent.shape[1:3])
    patches = [
        images[:, row : row + rows : stride, column : column + columns : stride]
        for row in range(3)
        for column in range(3)
    ]
    return _outer_sum(patches, [cotangent]).reshape(3, 3, images.shape[-1], -1)


def _from_shifts(images: Array, cotangent: Array) -> Array:
    """At stride 1, three shifts of each side meet in all nine ways, so fewer copies are made."""
    columns = [images[:, :, column : column + cotangent.shape[2]] for column in range(3)]
    rows = [jnp.pad(cotangent, ((0, 0), (row, 2 - row), (0, 0), (0, 0))) for row in range(3)]
    return _outer_sum(columns, rows).reshape(3, images.shape[-1], 3, -1).transpose(2, 0, 1, 3)


def _in_chunks(images: Array, cotangent: Array, stride: int) -> Array:
    gradient = _from_shifts if stride == 1 else partial(_from_patches, stride=stride)
    size = math.gcd(len(images), _CHUNK)
    chunks = [array.reshape(-1, size, *array.shape[1:]) for array in (images, cotangent)]
    return lax.map(lambda chunk: gradient(*chunk), chunks).sum(axis=0)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve(images: Array, kernel: Array, stride: int) -> Array:
    """Images [batch, height, width, in] with a kernel [3, 3, in, out]."""
    return _convolve(images, kernel, stride)


def _forward(images: Array, kernel: Array, stride: int) -> tuple[Array, tuple[Array, Array]]:
    return _convolve(images, kernel, stride), (images, kernel)


def _backward(stride: int, saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    images, kernel = saved
    _, pull_back = jax.vjp(partial(_convolve, stride=stride), images, kernel)
    of_images, of_kernel = pull_back(cotangent)
    # XLA does as well on small pictures with many channels.
    if images.shape[2] > images.shape[3]:
        of_kernel = lax.platform_dependent(
            cpu=lambda: _in_chunks(images, cotangent, stride),
            default=lambda: pull_back(cotangent)[1],
        )
    return of_images, of_kernel


convolve.defvjp(_forward, _backward)
