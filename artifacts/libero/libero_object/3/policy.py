from dimos_runtime import Dimos

B = [
    0.171, 0.161, 0.142, 0.0, 0.035, 0.039, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.048,
    0.279, 0.428, 0.172,
]
A = [
    0.047, 0.034, 0.113, 0.322, 0.585, 0.043, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.002,
    0.008, 0.037, 0.002, 0.0,
]


def policy(app: Dimos) -> None:
    s=app.skills
    b=s.find_like(B)[0]
    for k in range(3):
        if app.Robot.tick()>200: return
        c=s.find_like(A); t=c[0]
        print([(x.center.round(3),x.size.round(3),x.color) for x in c[:2]])
        r=s.pick(t); print(r)
        if r.holding:
            print(s.place(b)); s.wait(0.5)
        else:
            s.open_gripper()
            s.move_to_pose([-0.15,0,0.28],yaw=0,tolerance=0.02)
