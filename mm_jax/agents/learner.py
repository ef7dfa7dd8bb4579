"""Soft actor-critic with a learned representation, as `init` and one pure `update`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from mm_jax.agents.batches import Windows, as_transitions
from mm_jax.agents.losses import Losses, Notes
from mm_jax.agents.networks import Parameters

ENCODER = "trunk", "embedding"
ACTOR = "actor_embedding", "policy"
_CRITICS = "critic_0", "critic_1"
_MODELS = "dynamics", "reward"
_WEIGHT_DECAYS = {"dynamics": 1e-7, "reward": 1e-7, "inverse_dynamics": 1e-5}
_INVERSE_DYNAMICS_RATE = 1e-4
_SCALE_MOMENTUM = 0.9
_GREATEST_ERROR = 0.1

_adam = optax.scale_by_adam()


class LearnerState(NamedTuple):
    """Each loss has Adam moments of its own, so the encoder has two sets.

    `scales` are the running means of what the L2 batch norm divides each embedding by.
    """

    parameters: Parameters
    targets: Parameters
    moments: dict[str, Any]
    scales: dict[str, Array]
    updates: Array
    key: Array


class Report(NamedTuple):
    """What one update measured. `actor_metrics` are zero unless it `trained_actor`."""

    metrics: dict[str, Array]
    actor_metrics: dict[str, Array]
    trained_actor: Array
    embeddings: Array
    eigenvalues: Array | None


def _some(parameters: Parameters, names: tuple[str, ...]) -> Parameters:
    return {name: parameters[name] for name in names}


def _running_mean(mean: Array, value: Array, is_first: Array) -> Array:
    return jnp.where(is_first, value, _SCALE_MOMENTUM * mean + (1 - _SCALE_MOMENTUM) * value)


@dataclass(frozen=True, eq=False)
class Learner:
    losses: Losses

    @property
    def trained_by(self) -> dict[str, tuple[str, ...]]:
        """For each loss, the parameters that it may change."""
        names = {"critic": (*ENCODER, *_CRITICS), "actor": (*ACTOR, "log_temperature")}
        if distance := self.losses.recipe.distance:
            extras = {"reward_noise": distance.reward_noise, "inverse_dynamics": distance.robust}
            names["representation"] = (*ENCODER, *_MODELS, *filter(extras.get, extras))
        return names

    def init(self, key: Array) -> LearnerState:
        networks, (start_key, key) = self.losses.networks, jax.random.split(key)
        models = self.trained_by.get("representation", ())[len(ENCODER) :]
        parameters = networks.init(start_key, (*ENCODER, *ACTOR, *_CRITICS, *models))
        parameters["log_temperature"] = jnp.log(jnp.float32(self.losses.sac.initial_temperature))
        return LearnerState(
            parameters=parameters,
            targets=_some(parameters, self.trained_by["critic"]),
            moments={
                loss: _adam.init(_some(parameters, names))
                for loss, names in self.trained_by.items()
            },
            scales={name: jnp.ones(networks.embedding, "f") for name in (ENCODER[1], ACTOR[0])},
            updates=jnp.int32(0),
            key=key,
        )

    def _rate(self, name: str) -> float:
        sac, recipe = self.losses.sac, self.losses.recipe
        own = {
            "log_temperature": sac.temperature_learning_rate,
            "inverse_dynamics": _INVERSE_DYNAMICS_RATE,
        }
        scales = sac.learning_rate_scales
        scale = scales.get(recipe.name, scales.get(recipe.family, 1))
        return own.get(name, scale * sac.learning_rate)

    def _descend(
        self, loss: str, state: LearnerState, *arguments: Any
    ) -> tuple[Parameters, Any, Notes]:
        """Adam's steps for the parameters that a loss may change, its moments, and its notes."""
        function: Callable[..., tuple[Array, Notes]] = getattr(self.losses, loss)
        own = _some(state.parameters, self.trained_by[loss])
        gradients, notes = jax.grad(
            lambda own: function(state.parameters | own, *arguments), has_aux=True
        )(own)
        # A gradient that is not finite must be seen before its parameters reach a checkpoint.
        notes["losses"][f"{loss}_gradient_norm"] = optax.tree.norm(gradients)
        for name in own.keys() & _WEIGHT_DECAYS:
            gradients[name] = optax.tree.add_scale(gradients[name], _WEIGHT_DECAYS[name], own[name])
        directions, moments = _adam.update(gradients, state.moments[loss])
        steps = {name: optax.tree.scale(-self._rate(name), directions[name]) for name in own}
        return steps, moments, notes

    def _improve_actor(self, state: LearnerState, seen: Notes, key: Array) -> tuple[Any, ...]:
        steps, moments, notes = self._descend(
            "actor", state, seen["features"], seen["embeddings"], key
        )
        actor = optax.apply_updates(_some(state.parameters, tuple(steps)), steps)
        scales = _running_mean(state.scales["actor_embedding"], notes["scales"], state.updates == 0)
        return actor, moments, scales, notes["losses"]

    def update(self, state: LearnerState, windows: Windows) -> tuple[LearnerState, Report]:
        """One step of every loss. All gradients are taken at the same parameters."""
        sac, networks = self.losses.sac, self.losses.networks
        shift_key, *keys = jax.random.split(jax.random.fold_in(state.key, state.updates), 4)
        batch = as_transitions(shift_key, windows, networks.observation_shape, sac.shift_pixels)
        parameters, moments, notes = dict(state.parameters), dict(state.moments), {}
        for loss, key in zip(("critic", "representation"), keys, strict=False):
            if loss in self.trained_by:
                steps, moments[loss], notes[loss] = self._descend(
                    loss, state, state.targets, batch, key
                )
                parameters |= optax.apply_updates(_some(parameters, tuple(steps)), steps)
        seen, is_due = notes["critic"], state.updates % sac.actor_every_updates == 0

        def improved() -> tuple[Any, ...]:
            return self._improve_actor(state, seen, keys[2])

        def unchanged() -> tuple[Any, ...]:
            actor = _some(state.parameters, self.trained_by["actor"])
            nothing = optax.tree.zeros_like(jax.eval_shape(improved)[-1])
            return actor, state.moments["actor"], state.scales["actor_embedding"], nothing

        actor, moments["actor"], actor_scales, actor_metrics = lax.cond(is_due, improved, unchanged)
        targets = {
            name: optax.incremental_update(
                parameters[name],
                old,
                is_due
                * jnp.float32(sac.encoder_target_rate if name in ENCODER else sac.target_rate),
            )
            for name, old in state.targets.items()
        }
        scales = {
            "embedding": _running_mean(
                state.scales["embedding"], seen["scales"], state.updates == 0
            ),
            "actor_embedding": actor_scales,
        }
        metrics = {name: value for each in notes.values() for name, value in each["losses"].items()}
        eigenvalues = notes.get("representation", {}).get("eigenvalues")
        return (
            LearnerState(
                parameters | actor, targets, moments, scales, state.updates + 1, state.key
            ),
            Report(metrics, actor_metrics, is_due, seen["embeddings"], eigenvalues),
        )

    def explore(self, state: LearnerState, observation: Array, agent_step: Array) -> Array:
        """An action drawn from the policy."""
        key = jax.random.fold_in(jax.random.split(state.key)[0], agent_step)
        scales = state.scales["actor_embedding"]
        return self.losses.networks.act(state.parameters, scales, observation[None], key)[0]

    def bonus(self, state: LearnerState, before: Array, action: Array, after: Array) -> Array:
        """Robust DBC's reward for a transition that the latent model does not foresee."""
        networks, parameters = self.losses.networks, state.parameters
        both = networks.encode(parameters, jnp.stack([before, after]), state.scales["embedding"])
        means, _ = networks.dynamics(parameters, both[:1], action[None])
        return jnp.minimum(_GREATEST_ERROR, jnp.mean((means - both[1:]) ** 2)) / 2
