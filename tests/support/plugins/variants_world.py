"""Reach in numbered suites. A task of `mirrored` is its twin in `plain` with the controls reversed."""

from reach_world import Reach


class Variants(Reach):
    """`diary` is a file that gets a line for each build and reset. In `plain/1`, seed 7 repeats seed 1000."""

    def __init__(self, task, diary=None):
        super().__init__("near")
        self.task, self.diary = task, diary
        self._note("build")

    def reset(self, seed):
        self._note("reset")
        super().reset(1000 if (self.task, seed) == ("plain/1", 7) else seed)

    def step(self, action):
        super().step(-action if self.task.startswith("mirrored") else action)

    def _note(self, event):
        if self.diary:
            with open(self.diary, "a") as file:
                file.write(f"{event} {self.task}\n")
