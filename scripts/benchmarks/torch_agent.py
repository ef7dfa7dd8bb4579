"""DBC in PyTorch, with the structure that was published: each loss encodes its batch again.

It takes an mm_jax agent's parameters, so that the two can be compared.
"""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import huber_loss, mse_loss, softplus

DISCOUNT, RATE, TARGET_RATE = 0.99, 1e-5, 0.005


def filled(layer: nn.Module, weight: Any, bias: Any) -> nn.Module:
    layer.weight.data, layer.bias.data = (
        torch.tensor(np.array(x, order="C")) for x in (weight, bias)
    )
    return layer


def linear(ours: Any) -> nn.Module:
    return filled(nn.Linear(*ours["kernel"].shape), ours["kernel"].T, ours["bias"])


def layer_norm(ours: Any) -> nn.Module:
    return filled(nn.LayerNorm(len(ours["bias"])), ours["scale"], ours["bias"])


def perceptron(ours: Any) -> nn.Sequential:
    layers = []
    for index in range(sum(name.startswith("hidden") for name in ours)):
        norm = [layer_norm(ours[f"norm_{index}"])] if f"norm_{index}" in ours else []
        layers += [linear(ours[f"hidden_{index}"]), *norm, nn.ReLU()]
    return nn.Sequential(*layers, linear(ours["output"]))


def trunk(ours: Any, strides: tuple[int, ...]) -> nn.Sequential:
    layers = []
    for index, stride in enumerate(strides):
        kernel, bias = ours[f"kernel_{index}"], ours[f"bias_{index}"]
        layer = nn.Conv2d(*kernel.shape[2:], 3, stride)
        layers += [filled(layer, kernel.transpose(3, 2, 0, 1), bias), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten())


class Encoder(nn.Module):
    def __init__(self, trunk: nn.Module, ours: Any, normalized: bool) -> None:
        super().__init__()
        # Our features have their channels last.
        kernel = ours["linear"]["kernel"].reshape(-1, 32, len(ours["norm"]["bias"])).swapaxes(0, 1)
        first = linear(ours["linear"] | {"kernel": kernel.reshape(-1, kernel.shape[-1])})
        self.trunk, self.normalized = trunk, normalized
        self.head = nn.Sequential(first, layer_norm(ours["norm"]))

    def forward(self, pictures: Tensor, detach: bool = False) -> Tensor:
        with torch.set_grad_enabled(torch.is_grad_enabled() and not detach):
            features = self.trunk(pictures / 255)
        z = self.head(features)
        return z / z.square().mean(0).sqrt() if self.normalized else z


class Critic(nn.Module):
    def __init__(self, encoder: Encoder, ours: Any) -> None:
        super().__init__()
        self.encoder = encoder
        self.heads = nn.ModuleList(perceptron(ours[f"critic_{index}"]) for index in (0, 1))

    def forward(self, pictures: Tensor, actions: Tensor, detach: bool = False) -> Tensor:
        inputs = torch.cat([self.encoder(pictures, detach), actions], 1)
        return torch.cat([head(inputs) for head in self.heads], 1)


def huber(x: Tensor) -> Tensor:
    return huber_loss(x, torch.zeros_like(x), reduction="none")


def descend(loss: Tensor, *optimizers: torch.optim.Optimizer) -> None:
    for optimizer in optimizers:
        optimizer.zero_grad()
    loss.backward()
    for optimizer in optimizers:
        optimizer.step()


class Agent:
    def __init__(self, ours: Any, strides: tuple[int, ...], beigemap: bool) -> None:
        shared, self.beigemap, self.updates = trunk(ours["trunk"], strides), beigemap, 0
        self.critic = Critic(Encoder(shared, ours["embedding"], beigemap), ours)
        self.target = copy.deepcopy(self.critic)
        self.actor_encoder = Encoder(shared, ours["actor_embedding"], beigemap)
        self.policy, self.dynamics, self.reward = (
            perceptron(ours[name]) for name in ("policy", "dynamics", "reward")
        )
        self.log_temperature = torch.tensor(float(ours["log_temperature"]), requires_grad=True)

        def adam(*modules: nn.Module, **options: Any) -> torch.optim.Adam:
            return torch.optim.Adam(nn.ModuleList(modules).parameters(), RATE, **options)

        self.of_critic, self.of_encoder = adam(self.critic), adam(self.critic.encoder)
        self.of_actor = adam(self.actor_encoder.head, self.policy)
        self.of_models = adam(self.dynamics, self.reward, weight_decay=1e-7)
        self.of_temperature = torch.optim.Adam([self.log_temperature], 1e-4)

    def act(self, pictures: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        means, raw = self.policy(self.actor_encoder(pictures, detach=True)).chunk(2, 1)
        logs = -5 + 3.5 * (raw.tanh() + 1)
        drawn = means + logs.exp() * noise
        squeeze = 2 * (math.log(2) - drawn - softplus(-2 * drawn))
        return drawn.tanh(), (-(noise**2 + math.log(2 * math.pi)) / 2 - logs - squeeze).sum(1)

    def predict(self, z: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        means, raw = self.dynamics(torch.cat([z, actions], 1)).chunk(2, 1)
        return means, 1e-4 + (10 - 1e-4) * raw.sigmoid()

    def critic_loss(self, batch: Any, noise: Tensor) -> Tensor:
        with torch.no_grad():
            actions, densities = self.act(batch.next_observations, noise)
            later = self.target(batch.next_observations, actions).amin(1)
            later -= self.log_temperature.exp() * densities
            target = batch.rewards + DISCOUNT * ~batch.terminated * later
        return (
            (self.critic(batch.observations, batch.actions) - target[:, None])
            .square()
            .mean(0)
            .sum()
        )

    def model_loss(self, batch: Any, noise: Tensor) -> Tensor:
        means, deviations = self.predict(self.critic.encoder(batch.observations), batch.actions)
        with torch.no_grad():
            following = self.critic.encoder(batch.next_observations)
        loss = (((means - following) / deviations).square() / 2 + deviations.log()).mean()
        return loss + mse_loss(self.reward(means + deviations * noise)[:, 0], batch.rewards)

    def distance_loss(self, batch: Any, partners: Tensor) -> Tensor:
        z, rewards = self.critic.encoder(batch.observations), batch.rewards[:, None]
        with torch.no_grad():
            means, deviations = self.predict(z, batch.actions)
        if not self.beigemap:
            later = torch.hypot(means - means[partners], deviations - deviations[partners])
            target = huber(rewards - rewards[partners]) + DISCOUNT * later
            return mse_loss(huber(z - z[partners]), target)
        both = torch.cat([means, deviations], 1)
        distances = (rewards - rewards.T).abs() + DISCOUNT * (both[:, None] - both).norm(dim=2)
        kernel = torch.exp(-(distances / distances[distances > 0].quantile(0.5)).square() / 2)
        roots = kernel.sum(1).sqrt()
        images = kernel / roots / roots[:, None] @ z
        own, overlaps = (z * images).sum(0), (z.detach().T @ images).triu(1)
        return ((overlaps.square() / own.detach().abs()[:, None]).sum() - own.sum()) / len(z) ** 2

    def update(self, batch: Any) -> None:
        size = len(batch.rewards)
        descend(self.critic_loss(batch, torch.randn_like(batch.actions)), self.of_critic)
        loss = self.model_loss(batch, torch.randn(size, 50))
        loss = loss + 0.5 * self.distance_loss(batch, torch.randperm(size))
        descend(loss, self.of_encoder, self.of_models)
        if self.updates % 2 == 0:
            actions, densities = self.act(batch.observations, torch.randn_like(batch.actions))
            values = self.critic(batch.observations, actions, detach=True).amin(1)
            temperature = self.log_temperature.exp()
            descend((temperature.detach() * densities - values).mean(), self.of_actor)
            shortfall = (actions.shape[1] - densities.detach()).mean()
            descend(temperature * shortfall, self.of_temperature)
            with torch.no_grad():
                for old, new in zip(
                    self.target.parameters(), self.critic.parameters(), strict=True
                ):
                    old.lerp_(new, TARGET_RATE)
        self.updates += 1
