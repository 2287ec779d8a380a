from dimos_runtime import Dimos

A = [
    0.077, 0.039, 0.018, 0.256, 0.438, 0.0, 0.0, 0.0, 0.0, 0.0, 0.026, 0.005, 0.0, 0.0, 0.004,
    0.036, 0.197, 0.037, 0.0,
]


def policy(app: Dimos) -> None:
    s=app.skills
    basket=None
    def find():
        ob=s.find_like(A)
        print([(x.center.round(3),x.size.round(3)) for x in ob])
        return ob,[x for x in ob if x.size[2]<0.024 and 0.02<x.size[0]<0.1 and x.top<0.05]
    for k in range(4):
        ob,c=find()
        if basket is None: basket=max(ob,key=lambda x:x.size[1]*(0.01+max(x.hollow,0)))
        if not c and k==0:
            for p in ([-0.15,-0.15,0.31],[0.03,-0.1,0.31]):
                s.move_to_pose(p,yaw=0,tolerance=0.02)
                ob,c=find()
                if c: break
        r=s.pick((c or ob)[0]); print(r)
        if r.holding:
            print(s.place(basket)); s.wait(0.4)
        else:
            s.open_gripper()
            p=s.get_state().position
            s.move_to_pose([p[0],p[1],0.22],tolerance=0.02)
