from dimos_runtime import Dimos

B = [
    0.172, 0.161, 0.143, 0.0, 0.034, 0.039, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.042,
    0.279, 0.434, 0.172,
]
A = [
    0.06, 0.044, 0.147, 0.012, 0.041, 0.055, 0.061, 0.054, 0.21, 0.004, 0.0, 0.0, 0.0, 0.0, 0.0,
    0.115, 0.421, 0.027, 0.0,
]


def policy(app: Dimos) -> None:
    s=app.skills
    b=s.find_like(B)[0]
    for k in range(3):
        c=s.find_like(A)
        g=[x for x in c if x.color[1]>x.color[0]-3 and x.color[1]>x.color[2] and x.size[0]<0.17 and x.hollow<0.05]
        t=(g or c)[0]
        print(t.center,t.size,t.color,b.center)
        r=s.pick(t);print(r)
        if r.holding:
            print(s.place(b)); s.wait(0.5)
        else:
            s.open_gripper()
        p=s.get_state().position
        s.move_to_pose([p[0],p[1],0.3],tolerance=0.02)
        if r.holding: s.move_to_pose([-0.15,0,0.3],yaw=0,tolerance=0.03)
