"""One case's environment, opened for an agent."""

import contextlib
import functools
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dimos_policy.agents.agent import Deadline
from dimos_policy.agents.cases.case_agent import Kind, Toolset
from dimos_policy.episode.sandbox import Sandbox
from dimos_policy.episode.stage import open_stage
from dimos_policy.episode.world import Verdict
from dimos_policy.evaluations.cases import guides
from dimos_policy.evaluations.cases.environments import Sim
from dimos_policy.evaluations.cases.live import LiveRobot, Reply, method_tools, modules_task, skill_tools
from dimos_policy.evaluations.cases.prepared import Prepared, read_image
from dimos_policy.jobs.folders import swept_folder
from dimos_policy.store.action_log import ACTION_LOG
from dimos_policy.store.steps import Image
from dimos_policy.tools.repl import Repl
from dimos_policy.tools.shell import Shell
from dimos_runtime.client.trial import MEMORY_FILE
from dimos_runtime.memory.stream import Stream


class OpenEnvironment:
    """The `CaseEnvironment` that agents are given. `modules` are started over a `Dataset` if skills are asked for."""

    def __init__(
        self, prepared: Prepared, sandbox: Sandbox, modules: Sequence[str], deadline: Deadline
    ) -> None:
        self._prepared, self._sandbox, self._modules, self._deadline = prepared, sandbox, modules, deadline
        self._world, self._tools = contextlib.ExitStack(), contextlib.ExitStack()
        self._copies: list[Path] = []

    @property
    def kind(self) -> Kind:
        return self._prepared.kind

    def images(self) -> Sequence[Image]:
        return [read_image(self._prepared.image, "ImageFile")] if self._prepared.image else []

    def streams(self) -> Sequence[Stream]:
        recording = self._prepared.recording
        return recording.selections(self._tools.enter_context(recording.open())) if recording else []

    def skills(self) -> Toolset:
        robot = self._robot
        guide = guides.robot(robot.stage.world.spec) if self.kind == "Sim" else ""
        return Toolset(skill_tools(robot.api, self._call), guide)

    def python_exec(self, documents: Mapping[str, Path] | None = None) -> Toolset:
        globals_data: dict[str, Any] = {}
        make_globals = "dimos_runtime.guest.case:make_globals"
        repl = Repl(self._sandbox, make_globals, lambda: globals_data, self._relay, self._deadline)
        self._tools.callback(repl.close)
        places = self._provide(repl.read_only, documents)
        api = self._robot.api if self.kind == "Sim" else None
        globals_data.update(memory=places.pop("MEMORY", None), names=places, api=api)
        return Toolset([repl.tool], self._guide(guides.python(self.kind, bool(documents))))

    def shell(self, documents: Mapping[str, Path] | None = None) -> Toolset:
        skills = method_tools(self._robot.api, self._call) if self.kind == "Sim" else []
        shell = Shell(self._sandbox, skills, self._deadline)
        self._tools.callback(shell.close)
        shell.environment.update(self._provide(shell.read_only, documents))
        return Toolset([shell.tool], self._guide(guides.SHELL[self.kind]))

    def finish(self, folder: Path) -> Verdict | None:
        """Ends all that the agent started. A `Sim` then settles, and its recording goes to `folder`."""
        self._tools.close()
        sim = self._prepared.case.environment
        if not isinstance(sim, Sim):
            return None
        # An agent that never looked at the robot starts it only now, with its time perhaps gone.
        at, self._deadline.at = self._deadline.at, float("inf")
        robot, self._deadline.at = self._robot, at
        verdict = robot.finish(sim)
        robot.stage.blueprint.stop()
        shutil.copyfile(robot.stage.memory_path, folder / MEMORY_FILE)
        (folder / ACTION_LOG).write_bytes(verdict.log.dump())
        return verdict

    def close(self) -> None:
        with self._world:
            self._tools.close()

    @functools.cached_property
    def _robot(self) -> LiveRobot:
        prepared, sim = self._prepared, self._prepared.case.environment
        folder = self._world.enter_context(swept_folder())
        if prepared.task and isinstance(sim, Sim):
            task, seed = prepared.task, sim.seed
        else:
            assert prepared.recording is not None
            prepared.recording.copy_to(folder / "recording.db")
            task, seed = modules_task(self._modules, folder / "recording.db", folder), 0
        stage = self._world.enter_context(open_stage(task, seed, folder / MEMORY_FILE))
        return LiveRobot(stage, self._deadline)

    def _guide(self, of_tool: str) -> str:
        if self.kind != "Sim":
            return of_tool
        return f"{guides.robot(self._robot.stage.world.spec)}\n\n{of_tool}\n\n{guides.api(self._robot.api)}"

    def _provide(self, read_only: Path, documents: Mapping[str, Path] | None) -> dict[str, str]:
        """Puts what the agent may read in a sandbox's read-only folder, and says where."""
        prepared, places = self._prepared, {}
        if prepared.recording:
            places["MEMORY"] = read_only / MEMORY_FILE
            prepared.recording.copy_to(places["MEMORY"])
        elif prepared.task:
            places["MEMORY"] = read_only / MEMORY_FILE
            try:
                os.link(self._robot.stage.memory_path, places["MEMORY"])
            except OSError:
                self._copies.append(Path(shutil.copyfile(self._robot.stage.memory_path, places["MEMORY"])))
        for image in self.images():
            # The file's own name may give the answer away.
            places["IMAGE"] = read_only / f"image.{image.media_type.removeprefix('image/')}"
            places["IMAGE"].write_bytes(image.data)
        for name, path in (documents or {}).items():
            places.setdefault("DOCUMENTS", read_only / "documents").mkdir(exist_ok=True)
            (shutil.copytree if path.is_dir() else shutil.copy)(path, places["DOCUMENTS"] / name)
        return {name: str(path) for name, path in places.items()}

    def _call(self, module: str, method: str, arguments: Mapping[str, Any]) -> Reply:
        reply = self._robot.request("call", module, method, [], dict(arguments))
        self._robot.request("flush")
        self._refresh_copies()
        return reply

    def _relay(self, request: Any) -> Any:
        match request:
            case [int(number), bytes(message)] if self.kind == "Sim":
                reply = self._robot.relay(message)
                self._refresh_copies()
                return [number, *reply]
        return None

    def _refresh_copies(self) -> None:
        for copy in self._copies:
            if copy.stat().st_mtime_ns <= self._robot.stage.memory_path.stat().st_mtime_ns:
                shutil.copyfile(self._robot.stage.memory_path, copy)
