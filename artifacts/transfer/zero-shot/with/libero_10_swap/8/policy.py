import numpy as np
from dimos_runtime import Dimos
from objects import find_top
from objects import pick_retry
from scipy.spatial.transform import Rotation as Rot

BASE = np.array([-0.66, 0.0])
POT_H = 0.1537
TABLE = 0.9
UP = np.array([0.0, 0.0, 1.0])


def run(app):
    s=app.skills; A=Arm(app); A.queue=[-1.]*5+[1.]*3
    f=app.Camera.capture('agentview'); B=find_burner(s.find_places(),f)
    pots=sorted(find_pots([f]),key=lambda p:-p['n'])[:2]
    if len(pots)<2:
        for o in s.find_objects():
            if .135<o.size[2]<.17 and len(pots)<2 and all(np.linalg.norm(o.center[:2]-p['xy'])>.06 for p in pots):
                k=[g for g in s.propose_grasps(o) if g.position[2]>o.top-.015]
                pots.append(dict(xy=np.array((k[0].position if k else o.center)[:2]),top=o.top,h=-np.pi/2,n=0))
    az=azim(B); lat=u2(az+np.pi/2); back=.012 if np.linalg.norm(B[:2]-BASE)<.86 else .02
    mid=B[:2]-back*u2(az); print(B,pots)
    on=lambda p: abs(p['xy']-B[:2]).max()<.071 and p['top']>TABLE+POT_H+.015
    tries={}; done=[]; todo=pots
    for it in range(9):
        if A.left()<45: break
        if not todo:
            # look from clear of the stove, for a pot that is off it
            A.go([np.r_[B[:2]-.15*u2(az),1.24]],az,.3,speed=.0115,settle=0)
            seen=A.look(); done=[p for p in seen if on(p)]; todo=[p for p in seen if not on(p)]
            if len(done)>=2:
                A.stay(A.p,10); done.sort(key=lambda p:abs(p['xy']-B[:2]).max()); todo=[done.pop()]
            if not todo:
                A.reset()
                seen=A.look(); done=[p for p in seen if on(p)]; todo=[p for p in seen if not on(p)]
            if not todo:
                ly=[o for o in s.find_objects() if .055<o.size[2]<.125 and .12<o.size[0]<.22 and min(o.color)>70 and all(np.linalg.norm(o.center[:2]-p['xy'])>.05 for p in done)]
                if not ly: break
                sd=-np.sign((done[0]['xy']-mid)@lat) if done else 1
                if pick_retry(app,ly[0],tries=2).holding: s.place(mid+sd*.045*lat,yaw=az)
                A.reset(); continue
        todo.sort(key=lambda p:np.linalg.norm(p['xy']-B[:2])); pot=todo[0]
        if done:
            t=(done[0]['xy']-mid)@lat; side=-1. if t>0 else 1.; dist=float(np.clip(.092-abs(t),.04,.062))
        else:
            side=1. if (pot['xy']-(todo[1]['xy'] if len(todo)>1 else mid))@lat>0 else -1.; dist=.046
        slot=mid+side*dist*lat; n=tries.get(len(done),0); tries[len(done)]=n+1
        ok=transfer(A,pot,slot,B[2],az,side,done+todo[1:],n%3)
        seen=A.look(); rest=todo[1:]
        seen=[p for p in seen if all(np.linalg.norm(p['xy']-o['xy'])>.04 for o in done+rest)]
        if ok:
            near=[p for p in seen if np.linalg.norm(p['xy']-slot)<.04]
            done.append(near[0] if near else dict(xy=slot,top=B[2]+POT_H,h=az)); todo=rest
        else:
            seen+=[p for p in find_pots([app.Camera.capture('robot0_eye_in_hand')]) if np.linalg.norm(p['xy']-pot['xy'])<.04 and not seen]
            if not seen and np.linalg.norm(A.p[:2]-pot['xy'])<.09 and n==0: seen=[pot]
            todo=sorted(seen,key=lambda p:np.linalg.norm(p['xy']-pot['xy']))[:1]+rest


class Arm:
    def __init__(s,app):
        s.app=app; s.r=app.Robot.sense(); s.yaw=0.; s.lean=.056; s.hold=False; s.queue=[]; s.I=np.zeros(3); s.J=np.zeros(3)
    @property
    def p(s): return np.array(s.r['eef_position'],float)
    @property
    def gap(s): return float(np.ravel(s.r['gripper_opening'])[0])
    def left(s): return 520-s.app.Robot.tick()
    def tick(s,p,R,v=0.,w=0.,integ=None):
        e=p-s.p; a=(R*Rot.from_quat(s.r['eef_quaternion']).inv()).as_rotvec()
        if integ is None: s.I*=.85; s.J*=.85
        else:
            s.I=np.clip(s.I+.15*np.clip(e,-.004,.004)*integ,-.01,.01); s.J=np.clip(s.J+.1*np.clip(a,-.03,.03),-.06,.06)
        d=(1.5*e+3.6*v+s.I)/.05; o=(1.3*a+3.6*w+s.J)/.5
        d=d/max(1,abs(d).max()); o=o/max(1,abs(o).max())
        g=1. if s.hold else (s.queue.pop(0) if s.queue else 0.)
        s.r=s.app.Robot.step(np.r_[d,o,g]); return np.linalg.norm(e)
    def go(s,pts,yaw=None,lean=None,speed=.01,turn=(0,1),tol=.004,settle=10,zint=1.,watch=False):
        """Follow a rounded polyline; the turn is made over the share `turn` of it."""
        if s.left()<=0: return False
        y0,l0=s.yaw,s.lean; y1=y0 if yaw is None else yaw; l1=l0 if lean is None else lean
        W=np.array([s.p]+[np.array(q,float) for q in pts]); L=np.r_[0,np.cumsum(np.linalg.norm(np.diff(W,axis=0),axis=1)+1e-9)]
        n=int(max(L[-1]/speed,max(abs(y1-y0),abs(l1-l0))/.075/(turn[1]-turn[0]),1))+1
        t=np.linspace(0,1,n+1); T=np.c_[np.array([np.interp(t*L[-1],L,W[:,i]) for i in range(3)]).T,np.clip((t-turn[0])/(turn[1]-turn[0]),0,1)]
        K=6 if s.hold else 4
        T=np.r_[[T[0]]*(K-1),T,[T[-1]]*(K-1)]; T=np.array([T[i:i+K].mean(0) for i in range(len(T)-K+1)])
        Rs=[rot(y0+(y1-y0)*f,l0+(l1-l0)*f) for f in T[:,3]]
        for i in range(len(T)-1):
            j=min(i+1,len(T)-2) # a tick of lead for the arm's lag
            v=(T[i+1,:3]-T[i,:3]+T[j+1,:3]-T[j,:3])/2; w=(Rs[i+1]*Rs[i].inv()).as_rotvec()
            if np.linalg.norm(T[i,:3]-s.p)>.025 and s.left()>1: s.tick(T[i,:3],Rs[i],v*.5,w*.5)
            if s.left()<=0: return False
            s.tick(T[i,:3],Rs[i],v,w)
            s.yaw,s.lean=y0+(y1-y0)*T[i+1,3],l0+(l1-l0)*T[i+1,3]
            if watch and s.gap<.003: return False
        last=s.p+(.002 if tol<.0045 else 0)
        for i in range(settle):
            e=(W[-1]-s.p)*[1,1,max(zint,.3)]; a=(Rs[-1]*Rot.from_quat(s.r['eef_quaternion']).inv()).magnitude()
            if (np.linalg.norm(s.p-last)<tol*.4 and np.linalg.norm(e)<tol and a<max(.04,10*tol)) or s.left()<=0: break
            last=s.p
            s.tick(W[-1],Rs[-1],integ=np.array([1,1,zint]))
        return True
    def stay(s,p,n):
        for _ in range(n):
            if s.left()>0: s.tick(p,rot(s.yaw,s.lean),integ=np.zeros(3))
    def reopen(s): s.hold=False; s.queue=[-1.]*5
    def axis(s): return rot(s.yaw,s.lean).apply([0,0,1.])
    def look(s): return find_pots([s.app.Camera.capture('agentview')])
    def reset(s):
        s.hold=False; s.app.skills.open_gripper(); s.app.skills.move_linear([0,0,.08],speed=.4,tolerance=.02); s.app.skills.recover_posture()
        s.r=s.app.Robot.sense(); s.yaw=0.; s.lean=.056; s.queue=[-1.]*8+[1.]*3


def find_burner(places,frame):
    b=find_top(places,(.118,.118),.015)
    P,C=cloud([frame]); m=(C[:,0]>170)&(C[:,1]<70)&(C[:,2]<70)&(P[:,2]<TABLE+.045)
    if m.sum()>30:
        lo,hi=P[m,:2].min(0),P[m,:2].max(0); c=(lo+hi)/2
        if b is None or np.linalg.norm(b.center[:2]-c)>.04: return np.r_[c,np.median(P[m,2])]
    if b is None: b=find_top(places,(.19,.185),.2); return np.r_[b.center[:2],TABLE+.03]
    return np.array(b.center)


def find_pots(frames):
    """Upright pots, by a small knob over a wide lid: dicts of xy, top, h (handle direction)."""
    P,C=cloud(frames); out=[]
    cand=np.where((P[:,2]>TABLE+.145)&(P[:,2]<TABLE+.195)&(C.max(1)<90))[0]
    cand=cand[np.argsort(-P[cand,2])]
    for _ in range(150):
        if not len(cand): break
        p=P[cand[0]]; cand=cand[np.linalg.norm(P[cand,:2]-p[:2],axis=1)>.016]
        r=np.linalg.norm(P[:,:2]-p[:2],axis=1); dz=P[:,2]-p[2]
        if ((r<.035)&(r>.019)&(abs(dz)<.006)).sum()>2: continue
        k=P[(r<.019)&(abs(dz)<.006)]
        lid=(r<.035)&(dz<-.012)&(dz>-.032)&(C.min(1)>110)
        if len(k)<3 or lid.sum()<30: continue
        xy=(k[:,:2].min(0)+k[:,:2].max(0))/2; top=float(k[:,2].max())
        if any(np.linalg.norm(o['xy']-xy)<.05 for o in out): continue
        d=P[:,:2]-xy; r=np.linalg.norm(d,axis=1)
        m=(r>.058)&(r<.088)&(dz<-.018)&(dz>-.055)&(C.max(1)<55)
        h=-np.pi/2
        if m.sum()>=4:
            a=np.arctan2(d[m,1],d[m,0])[:400]
            near=abs(wrap(a[:,None]-a[None]))<.2; b=near.sum(1).argmax()
            h=float(a[b]+wrap(a[near[b]]-a[b]).mean())
        if abs(h+np.pi/2)<.1: h=-np.pi/2
        out.append(dict(xy=xy,top=top,h=h,n=int(lid.sum())))
    return out


def azim(xy): return float(np.arctan2(xy[1]-BASE[1],xy[0]-BASE[0]))


def u2(a): return np.array([np.cos(a),np.sin(a)])


def transfer(A,pot,slot,zb,az,side,others,attempt):
    by_handle=attempt==2
    a0=azim(pot['xy']); yaw=a0+min((wrap(pot["h"]-a0),wrap(pot["h"]+np.pi-a0)),key=lambda d:abs(d-.65))
    if by_handle:
        d=wrap(pot["h"]+np.pi-a0)
        if -1.1<d<2.4: yaw=a0+d
        else: by_handle=False
    if np.linalg.norm(pot['xy']-BASE)>.74 and abs(yaw-a0)>.6: yaw=a0; by_handle=False
    off=-.062 if by_handle else .002
    lean=lean_for(max(np.linalg.norm(slot-BASE)+off,np.linalg.norm(pot['xy']-BASE)))
    ax=rot(yaw,lean).apply([0,0,1.])
    def gp(p): return np.r_[p['xy']+off*u2(yaw),p['top']-(.036 if by_handle else .008 if attempt==0 else .011)]
    hover=gp(pot)-.04*ax; hover[2]=pot['top']+.035
    way=[hover]
    if np.linalg.norm(hover[:2]-A.p[:2])>.1:
        z=max(A.p[2],hover[2]+.035); d=hover[:2]-A.p[:2]; d/=np.linalg.norm(d)
        way=[np.r_[A.p[:2]+.02*d,z],np.r_[hover[:2]-.04*d,hover[2]+.03],hover]
    A.go(way,yaw,lean,speed=.0115,turn=(0,.85),tol=.004,settle=14)
    if np.linalg.norm(A.p-hover)>.03:
        print('hover missed',A.p,hover); A.reset(); A.go([hover+.03*UP,hover],yaw,lean,settle=14)
    new=refine(A.app.Camera.capture('robot0_eye_in_hand'),pot); print('knob',pot,new); pot=new
    g=gp(pot)
    A.go([np.r_[g[:2],max(g[2]+.014,pot['top']+.004)],g],speed=.0045,tol=.0015,settle=12,zint=0.)
    A.hold=True; A.stay(g,9)
    for _ in range(6):
        b=A.gap; A.stay(g,1)
        if abs(A.gap-b)<.0003: break
    held=A.p; print('grip',A.gap,held-g,A.app.Robot.tick())
    if A.gap<.004 or A.gap>.03:
        A.reopen(); A.stay(g,4); A.go([held+.045*UP],settle=0); return False
    base=pot['top']-POT_H; rel=held[2]-base
    end=np.r_[slot+off*u2(az),zb+rel]
    lat=side*u2(az+np.pi/2); zc=max(end[2]+.05,held[2]+.04)
    pre=end[:2]+(.045*lat if any(np.linalg.norm(o['xy']-slot)<.16 for o in others) else 0)
    high=any(seg_dist(held[:2],pre,o['xy'])<(.085 if np.linalg.norm(o['xy']-slot)<.16 else .15) for o in others)
    A.go([held+.03*UP],speed=.005,settle=0)
    ok=A.gap>.003
    if ok:
        if high:
            zc=max(o['top'] for o in others)+rel+.015; way=[np.r_[held[:2],zc],np.r_[end[:2]+.015*lat,zc],end+.025*UP]
        else:
            d=pre-held[:2]; way=[np.r_[held[:2]+.1*d,zc],np.r_[pre,zc-.005],end+.022*UP]
        ok=A.go(way,az,lean,speed=.009,turn=(.08,.72),tol=.005,settle=10,watch=True)
    if not ok:
        print('dropped'); A.reopen(); A.go([A.p+.03*UP],settle=0); A.stay(A.p,4); return False
    A.go([end-.003*UP],speed=.004,tol=.002,settle=5,zint=0.)
    print('set',A.p-end,A.gap,A.r['joint_positions'],A.app.Robot.tick())
    A.stay(end-.003*UP,2); q=A.p; A.reopen(); A.stay(q,8)
    A.go([q+.025*UP,q+.075*UP-.04*np.r_[u2(az),0]],speed=.01,settle=0)
    return True


def rot(yaw,lean): return Rot.from_euler('z',yaw)*Rot.from_euler('y',-lean)*Rot.from_euler('x',np.pi)


def cloud(frames):
    P=np.concatenate([f.points().reshape(-1,3) for f in frames]); C=np.concatenate([f.rgb.reshape(-1,3) for f in frames]).astype(float)
    m=np.isfinite(P).all(1); m[m]=(P[m,2]>TABLE+.01)&(P[m,2]<TABLE+.23)&(P[m,0]>-.48)&(P[m,0]<.45)&(abs(P[m,1])<.55)
    return P[m],C[m]


def wrap(a): return (a+np.pi)%(2*np.pi)-np.pi


def lean_for(r):
    for t in np.arange(.25,.8,.025):
        if r-.088*np.cos(t)-.205*np.sin(t)<.66: break
    return float(t)


def refine(frame,pot):
    P,C=cloud([frame]); m=(np.linalg.norm(P[:,:2]-pot['xy'],axis=1)<.022)&(abs(P[:,2]-pot['top'])<.0055)
    if m.sum()<15: return pot
    k=P[m]; lo,hi=np.percentile(k[:,:2],[2,98],axis=0)
    if (hi-lo).max()>.021 or (hi-lo).min()<.008: return pot
    return dict(pot,xy=(lo+hi)/2,top=float(np.percentile(k[:,2],95)))


def seg_dist(a,b,c):
    d=b-a; t=np.clip((c-a)@d/(d@d+1e-9),0,1); return np.linalg.norm(a+t*d-c)


def policy(app: Dimos) -> None:
    try: run(app)
    except Exception as e:
        import traceback; print(traceback.format_exc())
