import dataclasses
import knobs
import numpy as np
import objects
from dimos_runtime import Dimos
from dimos_runtime import Grasp
from dimos_runtime import Place

BAR = (0.09, 0.025, 0.036)


def find_pot(objs):
    return min(objs,key=lambda o: 4*abs(o.size[2]-0.153)+abs(o.size[0]-0.11)+abs(o.size[1]-0.095)
               +abs(np.mean(o.color)-135)/1500)


def find_burner(places,knob):
    b=objects.find_top(places,(0.118,0.118)) or objects.find_top(places,(0.184,0.184))
    if b is None or not 0.1<np.linalg.norm(b.center[:2]-knob.center[:2])<0.2:
        b=Place('top',np.array([knob.center[0]+0.153,knob.center[1],knob.top-0.029]),np.array([.118,.118,0]),0.0,np.array([0,0,1.]))
    return b


def pot_grasp(gs,P,pot,attempt):
    """Lid knob as proposed; then the knob closing the other way; then the handle."""
    if pot.size[2]<0.13: return None
    k=lid_knob(P,pot)
    ks=[g for g in gs if g.part=='knob' and g.position[2]>pot.top-0.02 and (k is None or np.linalg.norm(g.position[:2]-k[:2])<0.008)]
    hs=[g for g in gs if g.part=='handle' and g.clear]
    if attempt%3==0 and ks: return ks[0]
    if attempt%3==2 and hs: return hs[0]
    if k is not None: return Grasp(k,np.array([1.,0,0,0]),0.04,0.015,True,'knob')
    return ks[0] if ks else None


def cloud(frames):
    P=np.concatenate([f.points().reshape(-1,3) for f in frames])
    return P[np.isfinite(P).all(1)]


def lid_knob(P,pot):
    Q=P[(np.linalg.norm(P[:,:2]-pot.center[:2],axis=1)<0.05)&(abs(P[:,2]-pot.top)<0.006)]
    if len(Q)<3 or np.ptp(Q[:,:2],axis=0).max()>0.03: return None
    return np.r_[(Q[:,:2].min(0)+Q[:,:2].max(0))/2,pot.top-0.009]


def policy(app: Dimos) -> None:
    s=app.skills
    left=lambda: app.Robot.spec().horizon-app.Robot.tick()
    look=lambda: cloud([app.Camera.capture(c) for c in app.Robot.spec().cameras])
    objs=s.find_objects()
    knob=knobs.find_knob(objs,BAR); pot=find_pot(objs)
    burner=find_burner(s.find_places(),knob)
    safe=max(pot.top,burner.center[2]+0.12)+0.07
    grasp=pot_grasp(s.propose_grasps(pot),look(),pot,0)
    def rise(z):
        dz=z-s.get_state().position[2]
        if dz>0.02: s.move_linear([0,0,dz],speed=0.5,tolerance=0.02)
    def see_knob():
        k=knobs.find_knob(s.find_objects(),BAR)
        if k is not None and np.linalg.norm(k.center[:2]-knob.center[:2])<0.025 and k.size[1]<0.045 and k.size[0]>0.06: return k
    def turn_on(k,angle):
        knobs.turn_knob(app,k,angle); rise(safe)
    def see_pot():
        c=[o for o in s.find_objects() if max(o.color)>85 and 0.06<o.size[2]<0.2 and o.size[0]>0.06]
        return find_pot(c) if c else None

    try:
        turn_on(knob,1.5)
        for _ in range(2):
            if knobs.burner_glows(app,burner) or left()<290: break
            k=see_knob()
            a=knobs.knob_angle(k,burner.center) if k is not None else 0.0
            if a>0.8: break
            turn_on(k or knob,1.5-max(a,0))
    except Exception as e: print('knob',repr(e))

    misses=0
    for n in range(8):
        if left()<30: break
        try:
            objects.free_elbow(app)
            r=s.pick(pot,grasp=grasp); print(r)
            placed=False
            if r.holding:
                p=s.place(burner); print(p); placed=p.placed
            if not placed: misses+=1
            s.open_gripper(); rise(safe+0.04); s.wait(0.2)
            # still running: look from a spot where the arm hides nothing
            q=s.get_state().joint_positions
            if q[3]<-2.95 or abs(q[4])>2: s.recover_posture()
            if r.holding: s.move_to_pose([-0.2,0.05,safe+0.06],yaw=0.0,tolerance=0.03)
            else:
                s.move_to_pose([pot.center[0]-0.06,pot.center[1],safe+0.06],yaw=0.0,tolerance=0.02)
            k=see_knob()
            if k is not None and left()>70 and not knobs.burner_glows(app,burner):
                a=knobs.knob_angle(k,burner.center)
                if a<0.65: turn_on(k,1.4-max(a,0)); rise(safe+0.04)
            seen=see_pot()
            if seen is not None and seen.size[0]<0.18: pot=seen
            elif r.holding:   # merged with the stove: find it by height
                P=look(); Q=P[(np.linalg.norm(P[:,:2]-burner.center[:2],axis=1)<0.15)&(P[:,2]>burner.center[2]+0.04)&(P[:,2]<burner.center[2]+0.165)]
                if len(Q)>20:
                    top=float(Q[:,2].max()); h=top-burner.center[2]
                    xy=np.median(Q[Q[:,2]>top-(0.006 if h>0.13 else 0.05),:2],axis=0)
                    pot=dataclasses.replace(pot,center=np.r_[xy,top-h/2],top=top,size=np.array([.11,.095,h]),body=xy,elevation=0.03)
            grasp=pot_grasp(s.propose_grasps(pot),look(),pot,misses)
        except Exception as e:
            print('pot',repr(e)); misses+=1
            try:
                s.open_gripper(); rise(safe+0.04); s.recover_posture()
                pot=see_pot() or pot
                grasp=pot_grasp(s.propose_grasps(pot),look(),pot,misses)
            except Exception as e: print(repr(e))
