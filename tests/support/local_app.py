"""An episode in one process: a world, a blueprint and the scoring rules, with no sandbox or recording."""

from contextlib import suppress
from types import SimpleNamespace

import numpy as np

from dimos_runtime.blueprint.blueprint import attach
from dimos_runtime.blueprint.module import offered

SETTLE_TICKS = 20


class EpisodeOver(BaseException):
    """Stops the policy, at success or at the horizon."""


class LocalLink:
    """A `WorldLink` over a `World` that has been reset."""

    def __init__(self, world):
        self.world = world
        self.actions = []
        self.success = False

    @property
    def spec(self):
        return self.world.spec

    @property
    def tick(self):
        return len(self.actions)

    def sense(self):
        return self.world.sense()

    def render(self, camera):
        return self.world.render(camera)

    def step(self, action):
        self.actions.append(np.clip(action, self.spec.action_low, self.spec.action_high))
        self.world.step(self.actions[-1])
        self.success = self.success or self.world.score().success
        if self.success or self.tick >= self.spec.horizon:
            raise EpisodeOver
        return self.world.sense()


def local_app(world, blueprint, seed):
    """Reset the world, and return what a policy gets as `app`, with the link behind it."""
    world.reset(seed)
    link = LocalLink(world)
    modules = attach(blueprint, link)
    skills = {
        name: getattr(module, name)
        for module in modules.values()
        for name, offer in offered(module).items()
        if offer == "skill"
    }
    return SimpleNamespace(**modules, skills=SimpleNamespace(**skills)), link


def run_local(world, blueprint, policy, seed):
    """Run one episode. The link that comes back has its `success` and `actions`."""
    app, link = local_app(world, blueprint, seed)
    with suppress(EpisodeOver):
        policy(app)
        for _ in range(SETTLE_TICKS):
            link.step(world.hold(link.actions[-1] if link.actions else np.zeros(len(link.spec.action_low))))
    return link
