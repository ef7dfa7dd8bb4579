"""Herding 100 of 1000 points on the 3-sphere, 100 Adam steps each, against that loop in geoopt."""

import geoopt
import jax
import numpy as np
import torch

from mm_jax.geometry import Sphere
from mm_jax.measures import geodesic_kernel, mmd
from mm_jax.sampling import herd
from timing import compiled, in_turn, print_machine

DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"
COUNT, STEPS, RATE, STEP_SIZE = 100, 100, 3.183, 0.15


def rival(points: torch.Tensor, weights: torch.Tensor) -> np.ndarray:
    """Equation 8.2 of the thesis, with our starts and our schedule."""
    sphere, herded = geoopt.Sphere(), points[:0]

    def kernel(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return torch.exp(-RATE * sphere.dist(x, y))

    def loss(x: torch.Tensor) -> torch.Tensor:
        attraction = weights @ kernel(x, points)
        return (
            kernel(x, herded).sum() / (len(herded) + 1) - attraction if len(herded) else -attraction
        )

    attraction, repulsion = kernel(points[:, None], points) @ weights, torch.zeros_like(weights)
    for t in range(1, COUNT + 1):
        start = points[(repulsion / t - attraction).argmin()]
        x = geoopt.ManifoldParameter(start.clone(), manifold=sphere)
        optimizer = geoopt.optim.RiemannianAdam([x], betas=(0.8, 0.9))
        for step in range(STEPS):
            optimizer.param_groups[0]["lr"] = STEP_SIZE * (1 - step / STEPS) ** 2
            optimizer.zero_grad()
            loss(x).backward()
            optimizer.step()
        with torch.no_grad():
            best = x.detach() if loss(x) < loss(start) else start
            herded, repulsion = torch.cat([herded, best[None]]), repulsion + kernel(best, points)
    return herded.cpu().numpy()


def main() -> None:
    sphere, key = Sphere(4), jax.random.key(0)
    kernel, points = geodesic_kernel(sphere, RATE), sphere.random(key, (1000,))
    weights = np.abs(np.random.default_rng(0).standard_normal(1000, np.float32))
    weights = jax.numpy.asarray(weights / weights.sum())

    def place(points: jax.Array, weights: jax.Array) -> jax.Array:
        options = {"weights": weights, "steps": STEPS, "step_size": STEP_SIZE}
        return herd(key, sphere, kernel, points, COUNT, **options).points

    ours, compiling = compiled(place, points, weights)
    inputs = [torch.tensor(np.array(array), device=DEVICE) for array in (points, weights)]
    # One different rounding changes every later point, so compare quality and not coordinates.
    errors = [float(mmd(kernel, points, z, x_weights=weights)) for z in (ours(), rival(*inputs))]
    np.testing.assert_allclose(*errors, rtol=0.05)
    fast, slow = in_turn(ours, lambda: rival(*inputs), rounds=5 if DEVICE == "cpu" else 1)
    print(
        f"mm_jax {1e3 * fast:.1f} ms   geoopt {slow:.2f} s   ratio {slow / fast:.0f}   "
        f"compile {compiling:.1f} s   MMD {errors[0]:.4f} and {errors[1]:.4f}"
    )


if __name__ == "__main__":
    print_machine()
    print(f"torch {torch.__version__}, geoopt {geoopt.__version__}, {DEVICE}")
    main()
