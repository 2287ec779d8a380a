from dimos_runtime import Dimos

A = [
    0.072, 0.072, 0.081, 0.002, 0.045, 0.022, 0.005, 0.0, 0.0, 0.004, 0.222, 0.139, 0.0, 0.0,
    0.0, 0.217, 0.34, 0.004, 0.0,
]


def choose(os):
    c=[o for o in os if .065<o.size[2]<.095 and .045<o.size[0]<.09]
    return max(c,key=lambda o:o.color[2]-o.color[0]) if c else os[0]


def policy(app: Dimos) -> None:
    s=app.skills
    os=s.find_like(A)
    b=max(os,key=lambda o:o.size[1]*(1+10*o.hollow))
    t=choose(os)
    for k in range(3):
        print([(o.center.round(2),o.color) for o in os],t.center)
        r=s.pick(t); print(r)
        if r.holding:
            print(s.place(b)); s.wait(.4)
        else:
            s.open_gripper(); s.move_linear([0,0,.12],speed=.5,tolerance=.02)
        os=s.find_like(A); t=choose(os)
