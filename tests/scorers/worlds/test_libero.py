"""The LIBERO world by itself. Each `probe` runs under LIBERO's Python, in a fork of one warm world."""

import hashlib
import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.support import libero_python
from tests.support.libero_python import OWN_TASK, ROOT, Template, packaged

pytestmark = pytest.mark.libero

# It has fixtures, which no stored state covers, and a drawer that starts open.
TASK = "libero_spatial/4"
FILE = "pick_up_the_black_bowl_in_the_top_drawer_of_the_wooden_cabinet_and_place_it_on_the_plate"

GOAL = "(And (On butter_1 plate_1))"


@pytest.fixture(scope="module")
def libero():
    with Template(TASK) as template:
        yield template


def refusal(world, task, options):
    try:
        type(world)(task, **options)
    except ValueError as error:
        return str(error)
    return "accepted"


def test_spec_is_the_official_protocol_and_records_what_was_simulated(libero):
    def probe(world):
        world.reset(0)
        return vars(world.spec), {name: value.shape for name, value in world.sense().items()}

    spec, readings = libero.run(probe)
    assert (spec["control_hz"], spec["horizon"]) == (20, 220)
    assert spec["cameras"] == ["agentview", "robot0_eye_in_hand"]
    task = packaged(f"bddl_files/libero_spatial/{FILE}.bddl").read_bytes()
    states = np.load(packaged(f"init_files/libero_spatial/{FILE}.pruned_init.npz"))["states"]
    provenance = spec["provenance"]
    assert (provenance["simulator"], provenance["simulator_version"]) == ("mujoco", "3.3.0")
    assert provenance["task_sha256"] == hashlib.sha256(task).hexdigest()
    assert provenance["states_sha256"] == hashlib.sha256(states.tobytes()).hexdigest()
    assert provenance["departures"] == []
    assert readings == {
        "eef_position": [3],
        "eef_quaternion": [4],
        "gripper_opening": [1],
        "joint_positions": [7],
        "joint_velocities": [7],
        "joint_torques": [7],
    }


def test_the_notes_give_an_instructions_directions_as_the_camera_sees_them(libero):
    def probe(world):
        world.reset(0)
        frame, centre = world.render("agentview"), np.array([0, 0, 0.9])
        return world.spec.notes, [
            frame.project(centre + step) - frame.project(centre) for step in np.eye(3) / 10
        ]

    notes, (along_x, along_y, _) = libero.run(probe)
    assert "directions are those of the agentview image" in notes
    assert "left is -y, right is +y, the front is +x" in notes
    assert along_y[0] > 10
    assert along_x[1] > 10


def test_reset_keeps_the_chosen_initial_state(libero):
    def probe(world):
        address = world.env.sim.model.get_joint_qpos_addr("plate_1_joint0")[0]
        places = []
        for seed in (0, 17, 49):
            world.reset(seed)
            places.append(world.state()[1 + address :][:2])
        return address, places

    address, places = libero.run(probe)
    states = np.load(packaged(f"init_files/libero_spatial/{FILE}.pruned_init.npz"))["states"]
    distances = np.linalg.norm(np.array(places)[:, None] - states[:, 1 + address : 3 + address], axis=-1)
    assert distances.argmin(axis=1).tolist() == [0, 17, 49]
    assert distances.min(axis=1).max() < 1e-4


@pytest.mark.parametrize("seed", [3, 1000])
def test_an_episode_does_not_depend_on_the_one_before(libero, seed):
    def probe(world, seeds):
        import hashlib

        for seed in seeds:
            world.reset(seed)
            for action in np.random.default_rng(seed).uniform(-1, 1, (5 + seed % 7, 7)):
                world.step(action)
        return world.state(), hashlib.sha256(world.render("agentview").rgb).hexdigest()

    assert libero.run(probe, [77, 8, 51, seed]) == libero.run(probe, [seed])


def test_seeds_from_50_are_sampled_and_marked_and_bad_seeds_raise(libero):
    def probe(world):
        seen = []
        for seed in (50, 0, 51, 49, -1, 2**32):
            try:
                world.reset(seed)
                seen.append([world.spec.provenance["departures"], world.state()])
            except ValueError as error:
                seen.append(str(error))
        return seen

    *scenes, negative, huge = libero.run(probe)
    assert [departures for departures, _ in scenes] == [["sampled scenes"], [], ["sampled scenes"], []]
    assert len({tuple(state) for _, state in scenes}) == 4
    assert "not -1" in negative
    assert "not 4294967296" in huge


def test_looking_and_scoring_do_not_change_the_trajectory(libero):
    def probe(world, look):
        world.reset(1)
        for action in np.random.default_rng(0).uniform(-1, 1, (4, 7)):
            if look:
                world.render("robot0_eye_in_hand"), world.score()
                for reading in world.sense().values():
                    reading[:] = 0
            world.step(action)
        return world.state()

    assert libero.run(probe, True) == libero.run(probe, False)


def test_instruction_comes_from_the_task_file_and_not_its_name(libero):
    def probe(world):
        from dimos_scorers.worlds.libero.tasks import official_task

        task = official_task("libero_object_task/0")
        return task.file.stem, task.instruction

    name, instruction = libero.run(probe)
    assert "alphabet_soup" in name
    assert "alphabet soup" not in instruction
    text = packaged(f"bddl_files/libero_object_task/{name}.bddl").read_text().lower()
    assert f"(:language {instruction}" in text


@pytest.mark.parametrize("camera", ["agentview", "robot0_eye_in_hand"])
def test_depth_and_calibration_agree_with_rays_cast_in_the_simulator(libero, camera):
    def probe(world, camera):
        import mujoco

        world.reset(0)
        for _ in range(8):
            world.step(np.array([0.5, 0.3, 0, 0.2, 0.1, 0.4, -1]))
        frame = world.render(camera)
        model, data = world.env.sim.model._model, world.env.sim.data._data
        visible, hit, origin = (
            np.array([0, 1, 1, 0, 0, 0], np.uint8),
            np.zeros(1, np.int32),
            frame.pose[:3, 3],
        )
        errors = []
        for point in frame.points()[4::8, 4::8].reshape(-1, 3):
            length = np.linalg.norm(point - origin)
            ray = (point - origin) / length
            errors.append(abs(mujoco.mj_ray(model, data, origin.copy(), ray, visible, 1, -1, hit) - length))
        return np.percentile(errors, [50, 90])

    median, ninetieth = libero.run(probe, camera)
    assert median < 5e-5
    assert ninetieth < 1e-3


@pytest.mark.parametrize("camera", ["agentview", "robot0_eye_in_hand"])
def test_colour_is_upright_and_lies_where_the_calibration_puts_it(libero, camera):
    def probe(world, camera):
        world.reset(0)
        model = world.env.sim.model._model
        frame = world.render(camera)
        # Paint the plate, and see where the paint appears.
        plate = model.geom_bodyid == world.env.obj_body_id["plate_1"]
        model.geom_matid[plate], model.geom_rgba[plate] = -1, [1, 0, 1, 1]
        red, green, blue = np.moveaxis(world.render(camera).rgb.astype(int), -1, 0)
        painted = frame.points()[(red > green + 100) & (blue > green + 100)]
        centre = world.env.sim.data.body_xpos[world.env.obj_body_id["plate_1"]]
        up = frame.project(centre + np.array([0, 0, 0.05])) - frame.project(centre)
        return np.linalg.norm(painted - centre, axis=1), up

    distances, up = libero.run(probe, camera)
    assert len(distances) > 100
    assert np.percentile(distances, 98) < 0.075
    assert camera != "agentview" or up[1] < 0


def test_fingers_close_along_tool_y_and_tool_z_approaches(libero):
    def probe(world):
        world.reset(0)
        for _ in range(10):
            world.step(np.array([0, 0, 0, 0.3, 0.2, 0.5, -1]))
        at = world.env.sim.data.get_body_xpos
        across = at("gripper0_finger_joint1_tip") - at("gripper0_finger_joint2_tip")
        readings = world.sense()
        approach = readings["eef_position"] - at("robot0_right_hand")
        for _ in range(15):
            world.step(world.hold(np.ones(7)))
        return readings, across, approach, world.sense()

    opened, across, approach, closed = libero.run(probe)
    _, y, z = Rotation.from_quat(opened["eef_quaternion"]).as_matrix().T
    assert abs(y @ across) / np.linalg.norm(across) > 0.999
    assert z @ approach / np.linalg.norm(approach) > 0.99
    assert opened["gripper_opening"] == pytest.approx([0.08], abs=0.003)
    assert closed["gripper_opening"] == pytest.approx([0], abs=0.003)
    assert closed["eef_position"] == pytest.approx(opened["eef_position"], abs=0.02)


def test_concurrent_forks_render_the_same_image_without_hanging(libero):
    def probe(world):
        import hashlib
        import multiprocessing

        fork = multiprocessing.get_context("fork")
        together, digests = fork.Barrier(4), fork.Queue()

        def look():
            together.wait(60)
            digests.put(hashlib.sha256(world.render("agentview").rgb).hexdigest())

        world.reset(0)
        renderers = [fork.Process(target=look) for _ in range(4)]
        for renderer in renderers:
            renderer.start()
        try:
            seen = [digests.get(timeout=60) for _ in renderers]
        finally:
            for renderer in renderers:
                renderer.kill()
        return seen, hashlib.sha256(world.render("agentview").rgb).hexdigest()

    seen, alone = libero.run(probe)
    assert seen == [alone] * 4


def test_images_are_stock_liberos_to_the_pixel(libero, tmp_path):
    def probe(world, file):
        world.reset(5)
        np.savez(file, **{camera: world.render(camera).rgb for camera in world.spec.cameras})

    libero.run(probe, str(tmp_path / "ours.npz"))
    np.save(tmp_path / "none.npy", np.empty((0, 7)))
    script = ROOT / "tests/support/libero_stock.py"
    stock = libero_python.command(script, TASK, 5, tmp_path / "none.npy", tmp_path / "stock.npz")
    subprocess.run(**stock, check=True, capture_output=True)
    ours, theirs = np.load(tmp_path / "ours.npz"), np.load(tmp_path / "stock.npz")
    for camera in theirs:
        assert np.array_equal(ours[camera], theirs[camera][::-1])


def test_unstable_physics_is_reported_and_not_silently_reset(libero):
    def probe(world):
        from dimos_scorers.world import Diverged

        world.reset(0)
        world.env.sim.data.qvel[0] = 1e12
        try:
            world.step(np.zeros(7))
        except Diverged as error:
            return str(error)

    assert "unstable" in libero.run(probe)


def test_a_subclass_on_an_own_folder_is_scored_its_way_and_every_departure_is_marked(libero, tmp_path):
    def probe(world, folder):
        from dimos_scorers.world import Score

        class Raise(type(world)):
            def score(self):
                return Score(success=self.env.sim.data.get_site_xpos("gripper0_grip_site")[2] > 0.35)

        own = Raise("spread", bddl_dir=folder, exact=False, image_size=64)
        own.reset(0)
        scores = [own.score().success]
        for _ in range(15):
            own.step(np.array([0, 0, 1.0, 0, 0, 0, 0]))
        scores.append(own.score().success)
        return vars(own.spec), scores, own.render("agentview").rgb.shape

    (tmp_path / "spread.bddl").write_text(OWN_TASK)
    spec, scores, shape = libero.run(probe, str(tmp_path))
    assert spec["instruction"] == "put the butter on the plate"
    assert (scores, shape) == ([False, True], [64, 64, 3])
    assert spec["provenance"]["departures"] == [
        "own BDDL folder",
        "inexact mode",
        "64x64 images",
        "world subclassed as Raise",
        "sampled scenes",
    ]


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("libero_objects/0", {}, "Choose from: libero_spatial, libero_object,"),
        ("libero_object/10", {}, "libero_object/0 to libero_object/9"),
        ("libero_object/-1", {}, "libero_object/0 to libero_object/9"),
        ("libero_object", {}, "libero_object/0 to libero_object/9"),
        (TASK, {"exact": "no"}, "exact must be true or false"),
        (TASK, {"exakt": False}, "Unknown option 'exakt'. Choose from: bddl_dir"),
        (TASK, {"image_size": 0}, "image_size must be"),
        (TASK, {"states_dir": "x"}, "Set bddl_dir as well"),
        (TASK, {"bddl_dir": "no-such-folder"}, "no-such-folder is not a folder"),
    ],
)
def test_bad_task_or_option_is_refused_with_the_choices(libero, task, options, message):
    assert message in libero.run(refusal, task, options)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (GOAL, "(And)", "malformed goal: it has no condition"),
        (GOAL, "", "malformed goal: it must be one expression"),
        (GOAL, "(Up butter_1) (Up plate_1)", "malformed goal: it must be one expression"),
        (GOAL, "(Or (Up butter_1) (Up plate_1))", "only And may join"),
        (GOAL, "(And (Near butter_1 plate_1))", "'near' is not among the predicates in, on"),
        (GOAL, "(And (On butter_1))", "'on' takes 2 objects"),
        (GOAL, "(And (On butter_1 plate_2))", "names 'plate_2'. Choose from: butter_1, plate_1"),
        (GOAL, "(And (Open butter_1))", "does not apply"),
        ("butter_1 floor_near", "butter_1 plate_1", "its goal is met before the robot moves"),
        (GOAL, "(And (On butter_1 plate_1)", "not valid BDDL"),
        ("(:language Put the butter on the plate)", "", "has no instruction"),
        ("LIBERO_Floor", "LIBERO_Roof", "names no known problem"),
        ("- butter", "- buter", "butter_1 is of the unknown kind 'buter'. Did you mean 'butter'?"),
        ("- floor", "- floor oven_1 - oven", "in :fixtures, oven_1 is of the unknown kind 'oven'"),
        ("floor - floor", "floor - table", "in :fixtures, floor is of the unknown kind 'table'"),
        ("(On butter_1 floor_near)", "(On butter_2 floor_near)", "names 'butter_2', which is no object"),
        (
            "(On butter_1 floor_near)",
            "(On butter_1 near)",
            "names 'near', which is no object, fixture or region",
        ),
        (
            "(On butter_1 floor_near)",
            "(At butter_1 floor_near)",
            "in :init, 'at' is not among the predicates",
        ),
        ("(On butter_1 floor_near)", "(On butter_1)", "in :init, 'on' takes 2 objects"),
        ("(On butter_1 floor_near)", "(On floor plate_1)", "'floor' cannot be used as :init uses it"),
        ("(:ranges ((-0.1 -0.2 0.0 -0.1)))", "", "floor_near lies on floor, and needs (:ranges"),
        ("(near (:target floor)", "(near (:on floor)", "each region (NAME (:target OBJECT)"),
    ],
)
def test_malformed_task_is_refused_by_name(libero, tmp_path, old, new, message):
    (tmp_path / "spread.bddl").write_text(OWN_TASK.replace(old, new))
    error = libero.run(refusal, "spread", {"bddl_dir": str(tmp_path)})
    assert error.startswith("spread")
    assert message in error
    assert "KeyError" not in error


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("shelf_1", "names a region of 'shelf_1', which is no object or fixture"),
        ("plate_1", "names a region that plate_1 does not have"),
    ],
)
def test_a_region_of_something_that_has_none_is_refused(libero, tmp_path, target, message):
    task = OWN_TASK.replace("(near (:target floor)", f"(near (:target {target})")
    (tmp_path / "spread.bddl").write_text(task.replace("floor_near", f"{target}_near"))
    assert message in libero.run(refusal, "spread", {"bddl_dir": str(tmp_path)})


@pytest.mark.parametrize(
    ("states", "message"),
    [
        (np.empty((0, 36)), "spread has no initial states"),
        (np.full((2, 36), np.nan), "spread has no initial states"),
        (np.array([{}]), "pickles are never loaded"),
        (np.zeros((2, 5)), "belong to another task file"),
        (None, "spread has no initial states in"),
    ],
)
def test_task_without_usable_initial_states_is_refused_by_name(libero, tmp_path, states, message):
    (tmp_path / "spread.bddl").write_text(OWN_TASK)
    (tmp_path / "states").mkdir()
    if states is not None:
        np.save(tmp_path / "states/spread.npy", states)
    options = {"bddl_dir": str(tmp_path), "states_dir": str(tmp_path / "states")}
    assert message in libero.run(refusal, "spread", options)


BUILD = "from dimos_scorers.worlds.libero import Libero; Libero('libero_spatial/5')"


def test_another_mujoco_is_refused():
    program = f"import mujoco; mujoco.mj_versionString = lambda: '3.17.0'; {BUILD}"
    done = subprocess.run(**libero_python.command("-c", program), capture_output=True, check=False)
    assert "ValueError: LIBERO needs MuJoCo 3.3.0" in done.stderr


def test_a_python_without_libero_names_the_command_that_installs_it():
    done = subprocess.run([sys.executable, "-c", BUILD], capture_output=True, text=True)
    assert "has no libero. Run `dimos-policy setup libero`" in done.stderr
