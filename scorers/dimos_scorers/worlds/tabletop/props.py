"""The things on the table, as MJCF. Sizes are half-extents, in metres."""

CUBE = (0.02, 0.02, 0.02)
BIG_CUBE = (0.025, 0.025, 0.025)
BAR = (0.04, 0.015, 0.015)
COLOURS = {
    "red": (0.9, 0.14, 0.12),
    "green": (0.14, 0.7, 0.24),
    "blue": (0.14, 0.34, 0.92),
    "yellow": (0.98, 0.84, 0.1),
}

TRAY_INSIDE = 0.06
TRAY_FLOOR = 0.006
TRAY = """
<body name="tray" mocap="true">
  <geom pos="0 0 0.003" size="0.06 0.06 0.003" rgba="0.5 0.26 0.66 1"/>
  <geom pos="0.064 0 0.012" size="0.004 0.068 0.012" rgba="0.62 0.34 0.8 1"/>
  <geom pos="-0.064 0 0.012" size="0.004 0.068 0.012" rgba="0.62 0.34 0.8 1"/>
  <geom pos="0 0.064 0.012" size="0.06 0.004 0.012" rgba="0.62 0.34 0.8 1"/>
  <geom pos="0 -0.064 0.012" size="0.06 0.004 0.012" rgba="0.62 0.34 0.8 1"/>
</body>"""

DRAWER_INSIDE = 0.07
# The drawer slides out along the cabinet's x axis. Its joint guides it, so it is built clear of the shell.
CABINET = """
<body name="cabinet" mocap="true">
  <geom pos="0 0 0.08" size="0.084 0.09 0.005" rgba="0.5 0.34 0.22 1"/>
  <geom pos="0 0.085 0.0375" size="0.084 0.005 0.0375" rgba="0.5 0.34 0.22 1"/>
  <geom pos="0 -0.085 0.0375" size="0.084 0.005 0.0375" rgba="0.5 0.34 0.22 1"/>
  <geom pos="-0.081 0 0.0375" size="0.003 0.08 0.0375" rgba="0.5 0.34 0.22 1"/>
  <body name="drawer">
    <inertial pos="0 0 0.03" mass="0.3" diaginertia="0.001 0.001 0.001"/>
    <joint name="drawer" type="slide" axis="1 0 0" range="0 0.13" damping="6" frictionloss="0.8"
           armature="1" solreflimit="0.01 1"/>
    <geom pos="0.005 0 0.007" size="0.08 0.076 0.005" rgba="0.9 0.88 0.84 1"/>
    <geom pos="0.005 0.073 0.038" size="0.08 0.003 0.026" rgba="0.9 0.88 0.84 1"/>
    <geom pos="0.005 -0.073 0.038" size="0.08 0.003 0.026" rgba="0.9 0.88 0.84 1"/>
    <geom pos="-0.072 0 0.038" size="0.003 0.07 0.026" rgba="0.9 0.88 0.84 1"/>
    <geom pos="0.089 0 0.038" size="0.004 0.08 0.036" rgba="0.66 0.47 0.3 1"/>
    <geom pos="0.119 0.035 0.05" size="0.026 0.004 0.004" rgba="0.3 0.32 0.36 1"/>
    <geom pos="0.119 -0.035 0.05" size="0.026 0.004 0.004" rgba="0.3 0.32 0.36 1"/>
    <geom name="handle" pos="0.152 0 0.05" size="0.007 0.045 0.008" rgba="0.98 0.84 0.1 1"/>
  </body>
</body>"""


def block(name: str, size: tuple[float, float, float], colour: str) -> str:
    """A free box that rests on the table. Its body, joint and geom share the name."""
    half_extents, rgb = " ".join(map(str, size)), " ".join(map(str, COLOURS[colour]))
    return f"""
<body name="{name}" pos="0 0 {size[2]}">
  <freejoint name="{name}"/>
  <geom name="{name}" size="{half_extents}" density="800" rgba="{rgb} 1"/>
</body>"""
