from dimos_runtime import Dimos

CAN = [
    0.067, 0.067, 0.081, 0.16, 0.159, 0.033, 0.036, 0.085, 0.026, 0.0, 0.025, 0.012, 0.0, 0.0,
    0.0, 0.115, 0.335, 0.013, 0.0,
]


def policy(app: Dimos) -> None:
    s=app.skills
    basket=max(s.find_objects(),key=lambda o:o.hollow*o.size[1])
    for k in range(3):
        c=s.find_like(CAN)
        t=next((o for o in c if 0.05<o.size[1]<0.085 and 0.06<o.size[2]<0.1),c[0])
        print(t.center,t.size,basket.center)
        r=s.pick(t)
        if r.holding:
            print(s.place(basket)); s.wait(0.5)
        else:
            s.open_gripper(); s.move_linear([0,0,0.1],speed=0.5,tolerance=0.02)
