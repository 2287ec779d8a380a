from dimos_runtime import Dimos

A = [
    0.057, 0.053, 0.141, 0.345, 0.197, 0.003, 0.002, 0.03, 0.033, 0.009, 0.04, 0.005, 0.0, 0.0,
    0.001, 0.075, 0.222, 0.038, 0.0,
]


def policy(app: Dimos) -> None:
    s=app.skills
    basket=None
    for k in range(3):
        os=s.find_like(A)
        if basket is None: basket=max(os,key=lambda o:o.size[0]*o.size[1])
        c=[o for o in os if o.size[1]<0.1] or os
        if k==0: c=[o for o in c if o.size[2]>0.11] or c
        m=c[0]
        print([(o.center.round(3),o.size.round(3),o.color) for o in c])
        r=s.pick(m); print(r)
        if r.holding:
            print(s.place(basket)); s.wait(0.5)
        else:
            s.open_gripper(); s.move_linear([0,0,0.1],speed=0.5,tolerance=0.02)
