"""The loop that acts, stores and updates."""

import math
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from mm_jax.agents import replay as replays
from mm_jax.agents.batches import Windows
from mm_jax.agents.learner import Learner, LearnerState
from mm_jax.agents.measurements import Measurements
from mm_jax.agents.replay import Replay
from mm_jax.simulators.environments import Environment, timed

# Each use of the host's random numbers is seeded by its stream, the run's seed and a counter.
_RANDOM_ACTIONS, _BATCHES = 0, 1


class Episode(NamedTuple):
    """The episode under way: its seed and actions determine the simulator, warm start included.

    `length` is -1 before it starts, and `state` is the simulator's, to check a replay against.
    """

    number: int
    length: int
    total_reward: float
    actions: np.ndarray
    state: np.ndarray


class Run(NamedTuple):
    """All that changes in training, and so all that a checkpoint holds."""

    learner: LearnerState
    replay: Replay
    episode: Episode
    simulator_steps: int
    agent_steps: int
    updates: int


@dataclass(frozen=True, kw_only=True)
class Schedule:
    seed: int
    replay_capacity: int
    random_agent_steps: int
    updates_per_agent_step: float


class Trainer:
    """Takes a `Run` further. It keeps nothing that it could not rebuild from one."""

    def __init__(self, learner: Learner, environment: Environment, schedule: Schedule) -> None:
        self._learner, self._environment, self._schedule = learner, environment, schedule
        self._init = jax.jit(learner.init)
        self._update = jax.jit(learner.update, donate_argnums=0)
        self._explore, self._bonus = jax.jit(learner.explore), jax.jit(learner.bonus)
        self._stack = environment.settings.frames if environment.settings.pixels else 1
        self._observation = environment.reset((schedule.seed, 0))
        self._place = 0, 0
        self.slot_bytes = replays.slot_bytes(self._frame(), environment.action_size)

    def _frame(self) -> np.ndarray:
        return np.split(self._observation, self._stack, axis=-1)[-1]

    def rehearse(self) -> None:
        """Trace an update, so that a faulty distance fails before any training. JAX keeps it."""
        frame, size = self._frame(), self._learner.losses.sac.batch_size
        windows = Windows(
            jax.ShapeDtypeStruct((size, self._stack + 1, frame.size), frame.dtype),
            jax.ShapeDtypeStruct((size, self._environment.action_size), np.float32),
            jax.ShapeDtypeStruct((size,), np.float32),
            jax.ShapeDtypeStruct((size,), bool),
        )
        self._update.eval_shape(self._init.eval_shape(jax.random.key(0)), windows)

    def init(self, *, on_device: bool) -> Run:
        environment, schedule = self._environment, self._schedule
        longest = math.ceil(environment.episode_simulator_steps / environment.action_repeat)
        actions = np.zeros((longest, environment.action_size), np.float32)
        replay = replays.empty_replay(
            schedule.replay_capacity, self._frame(), environment.action_size, on_device=on_device
        )
        learner = self._init(jax.random.key(schedule.seed))
        return Run(learner, replay, Episode(0, -1, 0.0, actions, environment.state()), 0, 0, 0)

    def _catch_up(self, episode: Episode) -> Episode:
        """After a restart, bring the simulator to where the episode was."""
        if episode.length < 0 or self._place == episode[:2]:
            return episode
        self._observation, ended = (
            self._environment.reset((self._schedule.seed, episode.number)),
            False,
        )
        for action in episode.actions[: episode.length]:
            if not ended:
                self._observation, _, terminated, truncated = self._environment.step(action)
                ended = terminated or truncated
        if not ended and np.array_equal(self._environment.state(), episode.state):
            return episode
        warnings.warn("The simulator did not repeat its last episode. Starting anew.", stacklevel=1)
        return episode._replace(number=episode.number + 1, length=-1)

    def _random(self, stream: int, counter: int) -> np.random.Generator:
        return np.random.default_rng([stream, self._schedule.seed, counter])

    def _action(self, run: Run) -> np.ndarray:
        if run.agent_steps < self._schedule.random_agent_steps:
            random = self._random(_RANDOM_ACTIONS, run.agent_steps)
            return random.uniform(-1, 1, self._environment.action_size).astype(np.float32)
        return np.asarray(self._explore(run.learner, self._observation, np.uint32(run.agent_steps)))

    def _learn(self, run: Run, measurements: Measurements) -> Run:
        """The updates that the random steps earned all come when those end."""
        schedule, size = self._schedule, self._learner.losses.sac.batch_size
        due = int(run.agent_steps * schedule.updates_per_agent_step)
        while run.agent_steps >= schedule.random_agent_steps and run.updates < due:
            random = self._random(_BATCHES, run.updates)
            windows = replays.sample(random, run.replay, size, self._stack)
            learner, report = self._update(run.learner, windows)
            measurements.add(report)
            run = run._replace(learner=learner, updates=run.updates + 1)
        return run

    def _act(self, run: Run, action: np.ndarray, measurements: Measurements) -> Run:
        environment, episode, before = self._environment, run.episode, self._observation
        start = environment.simulator_steps
        self._observation, reward, terminated, truncated = environment.step(action)
        if not (math.isfinite(reward) and np.isfinite(self._observation).all()):
            raise FloatingPointError("The task gave a reward or an observation that is not finite.")
        episode.actions[episode.length] = action
        episode = episode._replace(
            length=episode.length + 1, total_reward=episode.total_reward + reward
        )
        if terminated or truncated:
            measurements.returns.append(episode.total_reward)
            episode = episode._replace(number=episode.number + 1, length=-1)
        with timed(measurements.seconds, "update"):
            if (distance := self._learner.losses.recipe.distance) and distance.robust:
                reward += float(self._bonus(run.learner, before, action, self._observation))
            replay = replays.add(run.replay, self._frame(), action, reward, terminated)
        return run._replace(
            replay=replay,
            episode=episode,
            simulator_steps=run.simulator_steps + environment.simulator_steps - start,
            agent_steps=run.agent_steps + 1,
        )

    def advance(self, run: Run, simulator_steps: int) -> tuple[Run, dict[str, Any]]:
        """Train until so many simulator steps are done in all, or the policy is not finite."""
        environment, measurements = self._environment, Measurements()
        run = run._replace(episode=self._catch_up(run.episode))
        environment.seconds = Counter()
        while run.simulator_steps < simulator_steps:
            if run.episode.length < 0:
                self._observation = environment.reset((self._schedule.seed, run.episode.number))
                run = run._replace(
                    replay=replays.add(run.replay, self._frame()),
                    episode=run.episode._replace(length=0, total_reward=0.0),
                )
            # JAX returns before an update is done, so it runs while the simulator takes its step.
            with timed(measurements.seconds, "update"):
                action = self._action(run)
                if not np.isfinite(action).all():
                    measurements.bad_action = action
                    break
                run = self._learn(run, measurements)
            run = self._act(run, action, measurements)
        self._place = run.episode[:2]
        measurements.seconds.update(environment.seconds)
        run = run._replace(episode=run.episode._replace(state=environment.state()))
        return run, measurements.summary()
