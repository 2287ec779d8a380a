"""A floor plan, and the base that drives in it, as a MuJoCo model."""

from dimos_scorers.worlds.apartment.plan import Boxes, Plan

_WALL_COLOURS = ("0.93 0.91 0.85 1",)
_FURNITURE_COLOURS = ("0.55 0.35 0.2 1", "0.25 0.4 0.65 1", "0.3 0.55 0.35 1", "0.7 0.3 0.28 1")

# The base slides on its joints and never touches the floor. Its motors are too weak to push it into a wall.
_XML = """\
<mujoco model="apartment">
  <option timestep="0.02" integrator="implicitfast" gravity="0 0 0"/>
  <default><geom condim="1" solref="0.04 1" solimp="0.95 0.99 0.001"/></default>
  <worldbody>
    <geom type="plane" size="0 0 1" rgba="0.72 0.6 0.46 1" contype="0" conaffinity="0"/>
    {boxes}
    <body name="base" pos="0 0 0.2">
      <joint name="x" type="slide" axis="1 0 0"/>
      <joint name="y" type="slide" axis="0 1 0"/>
      <joint name="yaw" type="hinge" axis="0 0 1"/>
      <geom type="sphere" size="0.2" mass="10" group="3"/>
      <camera name="front" pos="0 0 0.7" xyaxes="0 -1 0 0 0 1" fovy="75"/>
    </body>
  </worldbody>
  <actuator>
    <velocity joint="x" kv="200" forcerange="-80 80"/>
    <velocity joint="y" kv="200" forcerange="-80 80"/>
    <velocity joint="yaw" kv="4"/>
  </actuator>
</mujoco>
"""


def scene_xml(plan: Plan) -> str:
    boxes = [*_geoms(plan.walls, 2.2, _WALL_COLOURS), *_geoms(plan.furniture, 0.75, _FURNITURE_COLOURS)]
    return _XML.format(boxes="\n    ".join(boxes))


def _geoms(boxes: Boxes, height: float, colours: tuple[str, ...]) -> list[str]:
    return [
        f'<geom type="box" pos="{(x0 + x1) / 2:.6f} {(y0 + y1) / 2:.6f} {height / 2}" '
        f'size="{(x1 - x0) / 2:.6f} {(y1 - y0) / 2:.6f} {height / 2}" rgba="{colours[index % len(colours)]}"/>'
        for index, (x0, y0, x1, y1) in enumerate(boxes.tolist())
    ]
