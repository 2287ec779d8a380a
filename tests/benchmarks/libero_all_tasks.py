"""Resets, steps and renders LIBERO's 130 tasks, or those that match the given globs.

python -m tests.benchmarks.libero_all_tasks ['libero_*_swap/*' ...]
"""

import sys
from fnmatch import fnmatchcase

import numpy as np

from tests.support.libero_python import Template

STANDARD = [f"libero_{suite}/*" for suite in ("spatial", "object", "goal", "10", "90")]


def every_task(_):
    from dimos_scorers.worlds.libero.tasks import HORIZONS

    return [f"{suite}/{n}" for suite in HORIZONS for n in range(90 if suite == "libero_90" else 10)]


def exercise(_, task):
    import time

    world = Libero(task)  # noqa: F821
    built = time.process_time()
    for seed in (0, 49, 1000):
        world.reset(seed)
        before = world.sense()["eef_position"]
        for _ in range(5):
            world.step(np.array([0, 0, 0.5, 0, 0, 0, -1.0]))
            assert not world.score().success, f"seed {seed} succeeds by itself"
        assert world.sense()["eef_position"][2] > before[2] + 0.01, "the arm did not rise"
    for camera in world.spec.cameras:
        frame = world.render(camera)
        assert frame.rgb.std() > 5, f"{camera} is blank"
        assert (frame.depth > 0).mean() > 0.5, f"{camera} has no depth"
    return built, world.spec.instruction


def main(globs):
    passed = 0
    with Template() as template:
        tasks = [task for task in template.run(every_task) if any(fnmatchcase(task, g) for g in globs)]
        for task in tasks:
            try:
                seconds, instruction = template.run(exercise, task)
            except AssertionError as error:
                print(f"FAILED {task}: {str(error).splitlines()[-1]}", flush=True)
            else:
                passed += 1
                print(f"ok {task} (built in {seconds:.1f} s of CPU): {instruction}", flush=True)
    print(f"{passed} of {len(tasks)} tasks reset, step and render.")
    return 0 if tasks and passed == len(tasks) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or STANDARD))
