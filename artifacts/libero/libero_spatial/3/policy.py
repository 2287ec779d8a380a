from dimos_runtime import Dimos


def policy(app: Dimos) -> None:
    s=app.skills
    plate=None
    for k in range(3):
        o=s.find_objects()
        for x in o: print(k,x.center.round(3),x.size.round(3),round(x.elevation,3),round(x.hollow,3))
        if plate is None:
            plate=min(o,key=lambda x:abs(x.size[0]-.136)+abs(x.size[1]-.136)+2*abs(x.top-.92)+.03*(not x.round))
        b=min(o,key=lambda x:abs(x.size[0]-.111)+abs(x.size[1]-.111)+abs(x.top-.97)+abs(x.hollow-.044))
        r=s.pick(b); print(r)
        if r.holding:
            print(s.place(plate)); s.wait(.3)
        else:
            s.open_gripper(); s.move_linear([0,0,.08],speed=.5,tolerance=.02)
