from dimos_runtime import Dimos

B = [
    0.172, 0.161, 0.143, 0.0, 0.034, 0.039, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.042,
    0.279, 0.434, 0.172,
]
A = [
    0.056, 0.056, 0.143, 0.075, 0.469, 0.221, 0.011, 0.0, 0.001, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0,
    0.038, 0.18, 0.005, 0.0,
]


def policy(app: Dimos) -> None:
    s=app.skills
    b=s.find_like(B)[0]
    for k in range(3):
        j=s.find_like(A)[0]
        print(j.center,j.size,j.color,b.center)
        r=s.pick(j); print(r)
        if r.holding:
            print(s.place(b)); s.wait(0.4)
        else:
            s.open_gripper()
            p=s.get_state().position
            s.move_to_pose([p[0],p[1],0.28],tolerance=0.02)
        s.move_to_pose([-0.15,0,0.28],yaw=0,tolerance=0.03)
