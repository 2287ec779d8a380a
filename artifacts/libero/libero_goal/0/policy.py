from dimos_runtime import Dimos


def policy(app: Dimos) -> None:
    s=app.skills
    z=1.0165
    for k in range(3):
        hs=[h for h in s.find_handles() if h.outward[1]>0.7 and abs(h.center[2]-z)<0.03]
        print(hs)
        if hs: h=min(hs,key=lambda h:abs(h.center[2]-z)+abs(h.length-0.09))
        elif k==0:
            h=s.find_handles(); h=h[len(h)//2]
        print(s.pull(h,0.18))
