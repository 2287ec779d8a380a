import numpy as np
import dataclasses



def drawer_handles(app):
    """The level (drawer) handles in view, highest first: [0] is the top drawer, [-1] the bottom one. Doubtful ones
    (confidence < 0.5) are dropped unless there are no others. Call before moving. [] if none is seen."""
    hs=[h for h in app.skills.find_handles() if h.hinge is None]
    return sorted([h for h in hs if h.confidence>=0.5] or hs,key=lambda h:-h.center[2])


def open_drawer_handle(app, front=0.04, above_floor=0.024):
    """The Handle of the open drawer, even when find_handles misses it (a bowl close in front, say): it is then inferred
    from the drawer's cavity and the highest handle, `front` metres beyond the cavity's edge and `above_floor` over its
    floor. Call before moving. None if no handle is seen at all, or no wide cavity lies in line with it."""
    hs=drawer_handles(app)
    if not hs: return None
    ref=hs[0]; out=np.asarray(ref.outward,float); side=np.cross([0,0,1],out)
    cs=[p for p in app.skills.find_places() if p.kind=='cavity' and p.size[0]>1.6*ref.length
        and abs((p.center-ref.center)@side)<0.05 and abs((p.center-ref.center)@out)<0.2]
    if not cs: return None
    p=max(cs,key=lambda p:p.size[0]*p.size[1])
    c=abs(np.cos(p.yaw)*out[0]+np.sin(p.yaw)*out[1])
    pos=ref.center+out*((p.center-ref.center)@out+p.size[0 if c>0.7 else 1]/2+front)
    pos[2]=p.center[2]+above_floor
    seen=[h for h in hs if h.confidence>0.7 and np.linalg.norm(h.center-pos)<0.035]
    return seen[0] if seen else dataclasses.replace(ref,center=pos,confidence=0.5)


def close_low_drawer(app, handle, shut, pitch=0.75, shift=0.0, cross=0.2):
    """Shut a drawer that has others above it, where close_drawer's upright hand would hit their handles. `handle` is its
    own (open_drawer_handle), `shut` that of a shut drawer of the same cabinet. With closed fingers leaning `pitch` inwards,
    it pushes the panel above the handle half way (clearing low things in front), then the handle itself, and backs off
    up and out to end pointing down at yaw 0 (as `pull` needs). About 120 ticks. Give the TOP handle as `shut`.
    `shift` moves the contact along cross(z, outward), up to 0.025, to keep the 0.21 m wide palm off a tall
    neighbour; it comes in `cross` above the handle. Returns how far it still stands out, by sight (None if unseen)."""
    s=app.skills; out=np.asarray(handle.outward,float); up=np.array([0,0,1.])
    yaw=float(np.arctan2(-out[1],-out[0]))
    c=handle.center+np.cross(up,out)*shift
    gap=float((handle.center-shut.center)@out)
    home=c-out*gap
    a=c+out*0.005+up*0.03
    s.move_to_pose(a+up*(cross-0.03),yaw=yaw,pitch=pitch,opening=0.0,tolerance=0.02)
    s.move_to_pose(a,yaw=yaw,pitch=pitch,tolerance=0.006)
    half=max(gap-0.065,0.0)
    s.move_linear(-out*(half+0.02),speed=0.25,tolerance=0.008)
    b=c-out*half+out*0.04
    s.move_to_pose(b+up*0.03,yaw=yaw,pitch=pitch,tolerance=0.01)
    s.move_to_pose(b+up*0.003,yaw=yaw,pitch=pitch,tolerance=0.005)
    r=s.move_linear(home-out*0.005+up*0.003-s.get_state().position,speed=0.15)
    print('close_low_drawer: fingers stopped',float((r.position-home)@out),'before the shut handle',r.why)
    s.move_to_pose(home+out*0.08+up*0.06,yaw=yaw,pitch=pitch,tolerance=0.02)
    s.move_to_pose([*(home+out*0.09)[:2],shut.center[2]+0.03],yaw=yaw,pitch=pitch,tolerance=0.02)
    seen=[g for g in s.find_handles() if abs(g.center[2]-handle.center[2])<0.02
          and np.linalg.norm(np.cross(g.center-home,out))<0.05]
    s.move_to_pose([*(home+out*0.13)[:2],shut.center[2]+0.1],yaw=0.0,pitch=0.0,tolerance=0.02)
    return float((seen[0].center-home)@out) if seen else None
