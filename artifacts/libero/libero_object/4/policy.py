from dimos_runtime import Dimos

B = [
    0.172, 0.161, 0.143, 0.0, 0.034, 0.039, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.042,
    0.279, 0.434, 0.172,
]
K = [
    0.064, 0.036, 0.148, 0.207, 0.332, 0.024, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.001,
    0.084, 0.334, 0.017, 0.0,
]


def policy(app: Dimos) -> None:
    s=app.skills
    b=s.find_like(B)[0]
    for i in range(3):
        if app.Robot.tick()>230: return
        k=s.find_like(K)[0]
        print(k.center,k.size,k.color,b.center)
        r=s.pick(k); print(r)
        if r.holding:
            print(s.place(b)); s.wait(0.5)
        else:
            s.open_gripper()
        p=s.get_state().position
        s.move_to_pose([p[0],p[1],0.3],tolerance=0.02)
