import numpy as np



def find_knob(objects, size, max_brightness=80, min_elevation=0.01):
    """The grip bar of a rotary knob (a stove's) among `objects` from find_objects: the dark, raised thing whose
    (length, width, height) best fits `size`. Falls back on the best fit of any kind, so check `.size` if there
    may be no knob in view. None only if `objects` is empty."""
    def cost(o):
        return (float(np.abs(np.asarray(o.size)-size).sum()) + 0.03*(max(o.color)>max_brightness)
                + 0.015*(o.elevation<min_elevation))
    return min(objects, key=cost, default=None)


def turn_knob(app, knob, angle, depth=0.018, tries=2):
    """Grip an upright-axis knob's bar (SceneObject from find_knob) from above, `depth` under its top, and turn it by
    `angle` radians, anticlockwise from above if positive. The hand must be empty; it goes straight to 6 cm over the knob,
    with no obstacle planning. Afterwards it lets go and rises. A missed grip is retried. Returns the signed angle that
    the HAND turned (0 if it never gripped): at a stop it twists ~0.45 further than the knob, so look at the bar's yaw to be sure."""
    s = app.skills
    wrap = lambda a: (a+np.pi/2) % np.pi - np.pi/2
    for _ in range(tries):
        yaw = wrap(knob.yaw + angle/2) - angle/2   # keep the wrist's sweep centred
        x, y = knob.center[:2]
        s.move_to_pose([x, y, knob.top+0.06], yaw=yaw, tolerance=0.01, opening=0.065)
        s.move_to_pose([x, y, knob.top-depth], yaw=yaw, tolerance=0.004)
        g = s.close_gripper()
        held = 0.4*knob.size[1] < g.opening < knob.size[1]+0.02
        turned = 0.0
        if held:
            before = s.get_state().yaw
            s.turn(angle)
            turned = (s.get_state().yaw-before-angle/2+np.pi) % (2*np.pi) - np.pi + angle/2
        print('turn_knob: opening', round(g.opening,3), 'turned', round(turned,2))
        s.set_gripper_position(0.065)
        s.move_linear([0, 0, 0.08], speed=0.4, tolerance=0.015)
        if held:
            return float(turned)
        knob = find_knob(s.find_objects(), knob.size) or knob
    return 0.0


def burner_glows(app, burner, radius=0.06):
    """Whether the stove's `burner` (Place from find_top) shows red rings, i.e. is ON, in any camera. No tick.
    False also if it is covered by a pan or hidden by the arm, so look before putting anything on it."""
    n=0
    for c in app.Robot.spec().cameras:
        f=app.Camera.capture(c); P=f.points(); rgb=f.rgb.astype(int)
        near=(np.linalg.norm(P[...,:2]-burner.center[:2],axis=-1)<radius)&(abs(P[...,2]-burner.center[2])<0.015)
        n+=int((near&(rgb[...,0]>150)&(rgb[...,0]-rgb[...,1:].max(-1)>90)).sum())
    return n>=15


def knob_angle(knob, toward):
    """How far a knob's bar (SceneObject from find_knob) stands anticlockwise of the line from it to world x, y `toward`
    (a stove's burner: 0 is OFF). Radians in -0.4..2.74, since a bar looks the same after half a turn. No tick."""
    d = np.asarray(toward)[:2] - knob.center[:2]
    return float((knob.yaw - np.arctan2(d[1], d[0]) + 0.4) % np.pi - 0.4)
