from dimos_runtime import Dimos

A = [
    0.083, 0.042, 0.019, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.183, 0.226, 0.0, 0.0, 0.0, 0.028,
    0.465, 0.098, 0.0,
]


def policy(app: Dimos) -> None:
    s=app.skills
    b=max(s.find_objects(),key=lambda x:x.size[1]*(1+(x.hollow>.05)))
    for k in range(4):
        L=s.find_like(A)
        c=[x for x in L if x.size[2]<.05 and x.color[2]>x.color[0]]
        if not c and k<2:
            s.move_to_pose([-.05,-.12,.32] if k==0 else [-.15,0,.32],yaw=0,tolerance=.02); continue
        t=(c or L)[0]
        print(t.center,t.size,t.color,b.center)
        if s.pick(t).holding:
            s.place(b); s.wait(.4)
        else:
            s.open_gripper()
            p=s.get_state().position
            s.move_to_pose([p[0]-.03,p[1],.22],tolerance=.02)
