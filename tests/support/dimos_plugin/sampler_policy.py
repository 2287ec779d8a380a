"""One policy body for real DimOS and for us. It prints what each use of `app` gave, or its error's type."""

import json

import numpy as np
from dimos import Dimos

# DimOS lists these on every module, and we offer none of them.
LIFECYCLE = {"build", "start", "stop", "get_skills", "get_stream_descriptors", "peek_stream"}
LIFECYCLE |= {"set_module_ref", "set_transport"}
BRIDGE = ("Robot", "Camera")


def rpcs(infos):
    return [
        [repr(each), each.name, each.module_name, each.return_type, each.documentation, each.signature]
        + [[p.name, p.type_name, p.default, p.kind] for p in each.params]
        for each in infos
        if each.name not in LIFECYCLE and each.module_name not in BRIDGE
    ]


def module(info):
    names = [info.name, info.instance_name, info.class_name, info.qualified_path]
    return [*names, info.documentation, info.inputs, info.outputs, info.skills, rpcs(info.rpcs)]


def streams(infos):
    fields = ([s.module_name, s.name, s.type_name, s.direction, s.channel] for s in infos)
    return sorted(each for each in fields if each[0] not in BRIDGE)


def pose(p):
    return [p.position.to_list(), p.orientation.to_tuple(), p.x, round(p.yaw, 9), p.ts, p.frame_id]


def twist(t):
    return [t.linear.to_list(), t.angular.z]


def joints(j):
    return [list(j.name), list(j.position), list(j.velocity), j.ts, j.frame_id]


def image(i):
    return [i.data.tolist(), i.format.value, i.width, i.height, i.to_rgb().data.tolist(), i.ts, i.frame_id]


def cloud(c):
    return [len(c), c.points_f32().tolist(), c.ts, c.frame_id]


def odometry(o):
    return [o.x, o.position.to_list(), o.linear_velocity.to_list(), o.child_frame_id, o.ts]


def uses(app):
    sampler = app.Sampler
    yield "skill", lambda: [app.skills.add(2), app.skills.add(amount=3, times=2), sampler.add(1)]
    yield "async skill", lambda: [app.skills.greet("Ada").message, app.skills.greet().metadata]
    yield "plain data", lambda: repr(sampler.echo({"a": [1, 2.5, None], 3: (True, b"x")}, "b", key=()))
    yield "array", lambda: repr(sampler.echo(np.arange(6, dtype=np.int16).reshape(2, 3))[0])
    yield "enum", lambda: sampler.gait("trot")
    yield "wrong enum", lambda: sampler.gait("gallop")
    for show in (pose, twist, joints, image, cloud, odometry):
        make = getattr(sampler, show.__name__)
        yield show.__name__, lambda show=show, make=make: show(make())
        yield f"{show.__name__} back", lambda show=show, make=make: show(sampler.echo(make())[0])
        yield f"{show.__name__} arrives as", lambda make=make: sampler.class_of(make())
    for kind in ("value", "key", "timeout", "own"):
        yield f"raises {kind}", lambda kind=kind: sampler.fail(kind)
    yield "missing argument", lambda: app.skills.add()
    yield "unknown keyword", lambda: app.skills.add(1, colour="red")
    yield "unknown module", lambda: app.Nobody
    yield "unknown skill", lambda: app.skills.fly
    yield "rpc is no skill", lambda: app.skills.echo
    yield "ambiguous skill", lambda: app.skills.spin
    yield "unoffered", lambda: sampler.unoffered
    yield "skill names", lambda: dir(app.skills)
    yield "instance", lambda: [app.get_module("left/wheel").spin(), app.get_module("left/wheel").remote_name]
    yield "by class", lambda: [app.Horn.honk(), app.get_module("Horn").remote_name, app.skills.honk()]
    yield "ambiguous class", lambda: app.get_module("Wheel")
    yield "ambiguous attribute", lambda: app.Wheel
    yield "get unknown", lambda: app.get_module("Nobody")
    yield "method", lambda: [sampler.add.__name__, sampler.add.rpc_name, sampler.add.remote_name]
    yield "is running", lambda: app.is_running
    yield "modules", lambda: [module(each) for each in app.list_modules() if each.name not in BRIDGE]
    yield "rpcs", lambda: rpcs(app.list_rpcs())
    yield "rpcs of", lambda: [rpcs(app.list_rpcs(each)) for each in ("Horn", "right/wheel", sampler)]
    yield "rpcs of unknown", lambda: app.list_rpcs("Nobody")
    yield "streams", lambda: streams(app.list_streams())
    yield "streams of", lambda: [streams(app.list_streams(each)) for each in ("left/wheel", "Horn", sampler)]
    yield "streams of unknown", lambda: app.list_streams("Nobody")
    yield "describe module", lambda: [module(app.describe(each)) for each in ("Horn", "left/wheel", sampler)]
    yield "describe rpc", lambda: rpcs(map(app.describe, ("Sampler.add", "Horn.honk", sampler.echo)))
    yield "describe info", lambda: module(app.describe(app.describe("Sampler")))
    for target in ("add", "Sampler.fly", "Nobody.add", "nothing", "Wheel"):
        yield f"describe {target}", lambda target=target: app.describe(target)
    yield "peek", lambda: pose(app.peek_stream("beacon", timeout=20))
    yield "peek silent", lambda: app.peek_stream("silent", timeout=0.1)
    yield "peek unknown", lambda: app.peek_stream("nothing", timeout=0.1)


def policy(app: Dimos) -> None:
    for name, use in uses(app):
        try:
            outcome = use()
        except Exception as error:  # noqa: BLE001
            outcome = {"raised": type(error).__name__}
        print("USE", json.dumps([name, outcome]))
