from dimos_runtime import Dimos

A = [
    0.082, 0.049, 0.028, 0.219, 0.26, 0.003, 0.0, 0.0, 0.0, 0.0, 0.01, 0.001, 0.0, 0.0, 0.001,
    0.176, 0.32, 0.01, 0.0,
]


def policy(app: Dimos) -> None:
    s=app.skills
    b=max(s.find_objects(),key=lambda x:x.hollow*x.size[1])
    for k in range(3):
        c=s.find_like(A)
        t=next((x for x in c if x.size[2]<0.06 and x.size[0]>0.04),c[0])
        print(t.center,t.size,b.center)
        r=s.pick(t); print(r)
        if r.holding:
            print(s.place(b)); s.wait(0.5)
        else:
            s.open_gripper()
        s.move_to_pose([-0.148,0,0.28],yaw=0,tolerance=0.02)
