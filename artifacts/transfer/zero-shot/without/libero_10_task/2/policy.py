import numpy as np
from dimos_runtime import Dimos
from scipy.signal import fftconvolve
from scipy.spatial.transform import Rotation as Rot

TZ = 0.9


def look(app):
    return cloud([app.Camera.capture(c) for c in ('agentview','robot0_eye_in_hand')])


def find_stove(P,objs):
    b,_=match(band(P,TZ+.0275,TZ+.033),lambda r:r<.066)
    for o in objs:
        if .17<o.size[1] and o.size[0]<.215 and o.size[2]<.04 and o.hollow<.015: b=np.array(o.center[:2])
    q=band(P,TZ+.015,TZ+.063); d=dist(q,b); q=q[(d>.105)&(d<.21)&(q[:,0]<b[0]-.1)]
    k=match(q,lambda r:r<.046)[0] if len(q)>30 else b+[-.154,0]
    for o in objs:
        if .075<o.size[0]<.105 and o.top<TZ+.07 and o.top>TZ+.02 and abs(np.linalg.norm(o.center[:2]-b)-.154)<.015:
            k=np.array(o.center[:2])
            if o.size[1]<.04: break
    return b,k


def find_pan(P,base=TZ):
    q=band(P,base+.033,base+.043)
    c,sc=match(q,lambda r:(abs(r-.099)<.006)*1.-.5*(r<.08))
    if sc<100: return None
    for _ in range(3):
        e=cells(q[abs(dist(q,c)-.099)<.009],.002)
        c=np.linalg.lstsq(np.c_[2*e,np.ones(len(e))],(e**2).sum(1),rcond=None)[0][:2]
    q=band(P,base+.036,base+.058); d=dist(q,c); e=cells(q[(d>.112)&(d<.25)])-c
    if len(e)<10: return dict(c=c,a=None,base=base,sc=sc)
    A=np.arange(-np.pi,np.pi,.02)
    n=[((e@[np.cos(a),np.sin(a)]>0)&(abs(e@[-np.sin(a),np.cos(a)])<.016)).sum() for a in A]
    a=A[int(np.argmax(n))]
    for _ in range(2):
        m=e[(e@[np.cos(a),np.sin(a)]>0)&(abs(e@[-np.sin(a),np.cos(a)])<.02)].mean(0); a=np.arctan2(m[1],m[0])
    u=np.array([np.cos(a),np.sin(a)]); v=np.array([-u[1],u[0]])
    r=q[:,:2]-c; t=(r@v)[(r@u>.112)&(r@u<.16)&(abs(r@v)<.024)]
    off=float(np.percentile(t,[2,98]).mean()) if len(t)>15 else 0.
    return dict(c=c,a=a,u=u,v=v,off=off,base=base,sc=sc)


def knob_bar(P,k):
    q=band(P,TZ+.048,TZ+.063); q=q[dist(q,k)<.052]
    if len(q)<15: return None
    e=cells(q,.003); w,V=np.linalg.eigh(np.cov(e.T))
    if w[1]<2.5*w[0]: return None
    return wrap(np.arctan2(V[1,1],V[0,1]),.7)


def wrap(a,mid,per=np.pi): return (a-mid+per/2)%per-per/2+mid


def do_knob(app,k,a0):
    S=app.skills; a=a0; sign=1.
    for i in range(3):
        q=rot(a).as_quat()
        S.move_to_pose([k[0],k[1],TZ+.11],quaternion=q,tolerance=.01,opening=.08)
        r=S.move_to_pose([k[0],k[1],TZ+.041],quaternion=q,tolerance=.005)
        g=S.close_gripper(); y0=S.get_state().yaw
        t=S.turn(sign*1.15)
        d=wrap(S.get_state().yaw-y0,0,2*np.pi)
        if .15<abs(d)<.75:
            S.turn(sign*.7); d=wrap(S.get_state().yaw-y0,0,2*np.pi)
        g2=S.get_state().gripper_opening
        S.open_gripper(); rise(app,TZ+.19)
        b=knob_bar(look(app),k)
        print('knob',r.position_error,g.opening,g2,d,b,t.why)
        if b is None:
            if abs(d)>.7 and g2>.012: return
        else:
            if abs(wrap(b-a0,0))>.65: return
            a=b
        if app.Robot.tick()>215: return
        if abs(d)<.4 and .015<g.opening<.035 and abs(wrap(a-a0,0))<.12: sign=-sign


def rise(app,z):
    p=np.array(app.skills.get_state().position)
    if p[2]<z-.02: app.skills.move_to_pose([p[0],p[1],z],tolerance=.02)


def skill_pan(app,b):
    S=app.skills
    c=[o for o in S.find_objects() if o.size[1]>.16 and o.hollow>.02]
    if not c: return
    o=max(c,key=lambda o:o.size[0])
    if S.pick(o).holding: S.place([b[0]+.01,b[1]])


def do_pan(app,P,pan,b,k,n):
    S=app.skills
    cl=-1
    if pan['a'] is not None:
        cl,p,R,info=plan_handle(P,pan,dz=-.004 if n else 0.); print('handle',cl,p,info)
    if cl>-.006 and n!=2:
        q=R.as_quat(); ax=R.apply([0,0,1])
        hi=p-.10*ax; hi[2]=TZ+.21
        if np.linalg.norm(S.get_state().position[:2]-hi[:2])>.06: rise(app,TZ+.21)
        S.move_to_pose(hi,quaternion=q,tolerance=.02,opening=.07)
        S.move_to_pose(p-.07*ax,quaternion=q,tolerance=.006)
        r=S.move_to_pose(p,quaternion=q,tolerance=.003)
        g=S.close_gripper(); print('grip',r.position_error,r.why,g.opening)
        if g.opening>.008 and r.position_error<.025: return carry(app,pan,b,k,P)
        S.open_gripper(); return False
    # rim, on the side with the most room
    O=P[P[:,2]>pan['base']+.064]; best=None
    for a in np.pi+np.array([0,.4,-.4,.8,-.8,1.2,-1.2,1.57,-1.57]):
        if pan['a'] is not None and abs(wrap(a-pan['a'],0,2*np.pi))<.6: continue
        u=np.array([np.cos(a),np.sin(a)]); p=np.r_[pan['c']+.094*u,pan['base']+.024]
        R=rot(wrap(a-np.pi/2,.2)); dest=b+.094*u
        sc=min(clearance(O,p,R),.015)+.3*min(np.linalg.norm(dest+.04*u-k),.08)+.005*u[1]
        if best is None or sc>best[0]: best=(sc,p,R)
    _,p,R=best; q=R.as_quat(); rise(app,TZ+.21)
    S.move_to_pose([p[0],p[1],TZ+.2],quaternion=q,tolerance=.02,opening=.05)
    S.move_to_pose(p+[0,0,.05],quaternion=q,tolerance=.008)
    S.move_to_pose(p,quaternion=q,tolerance=.004)
    g=S.close_gripper(); print('rim',g.opening)
    return carry(app,pan,b,k,P)


def cloud(frames):
    P=np.concatenate([f.points().reshape(-1,3) for f in frames]); P=P[np.isfinite(P).all(1)]
    return P[(P[:,0]>-.42)&(P[:,0]<.35)&(abs(P[:,1])<.55)&(P[:,2]>TZ+.006)&(P[:,2]<1.10)]


def match(q,kern):
    h=.004; G=np.zeros((300,300)); i=np.clip(np.round(q[:,:2]/h).astype(int)+150,0,299); G[i[:,0],i[:,1]]=1
    a=np.arange(-35,36)*h
    S=fftconvolve(G,kern(np.hypot(a[:,None],a[None])).astype(float),mode='same')
    k=np.unravel_index(S.argmax(),S.shape)
    return (np.array(k)-150)*h,S.max()


def band(P,a,b): return P[(P[:,2]>a)&(P[:,2]<b)]


def dist(P,c): return np.linalg.norm(P[:,:2]-np.asarray(c)[:2],axis=1)


def cells(q,h=.004):
    return np.unique(np.round(q[:,:2]/h),axis=0)*h


def rot(yaw,pitch=0.,roll=0.):
    return Rot.from_euler('z',yaw)*Rot.from_euler('y',-pitch)*Rot.from_euler('x',np.pi+roll)


def plan_handle(P,pan,extra=0.,dz=0.):
    O=P[P[:,2]>pan['base']+.064]; O=O[dist(O,pan['c'])<.4]
    yaw=wrap(pan['a'],.65); sg=1. if np.cos(yaw-pan['a'])>0 else -1.
    best=None
    for s in (.126,.12):
      for pitch in (0,.15,.3,.42):
        for roll in (0,.12,-.12):
          for dy in (0,.15,-.15):
            p=np.r_[pan['c']+(s+extra)*pan['u']+pan['off']*pan['v'],pan['base']+.030+.2*extra+dz+.006*pitch+.04*abs(roll)]
            R=rot(yaw+dy,sg*pitch,roll); ax=R.apply([0,0,1])
            cl=min(clearance(O,p-ax*t,R) for t in (0,.04,.08))
            sc=min(cl,.012)-.012*pitch-.06*abs(roll)-.04*abs(dy)-(.001 if s<.125 else 0)
            if best is None or sc>best[0]: best=(sc,cl,p,R,(s,pitch,roll,dy))
    return best[1:]


def carry(app,pan,b,k,P):
    S=app.skills; st=S.get_state(); p=np.array(st.position); q=st.quaternion
    away=(b-k)/np.linalg.norm(b-k)
    goal=b+.012*away; xy=p[:2]+goal-pan['c']
    zf=p[2]+TZ+.031-pan['base']
    far=np.linalg.norm(goal-pan['c'])>.15
    zh=TZ+.265 if far else zf+.06
    S.move_linear([-.008,0,.05],speed=.15,tolerance=.015)
    if S.get_state().gripper_opening<.002: return False
    if far:
        S.move_linear(np.r_[p[:2]+[-.04,0],zh]-S.get_state().position,speed=.3,tolerance=.02)
        if S.get_state().gripper_opening<.002: return False
    S.move_linear(np.r_[xy+[-.02 if far else 0,0],zh]-S.get_state().position,speed=.3,tolerance=.02)
    if S.get_state().gripper_opening<.002: return False
    S.move_to_pose(np.r_[xy,zf+.09 if far else zh],quaternion=q,tolerance=.012)
    S.move_linear(np.r_[xy,zf-.002]-S.get_state().position,speed=.15,tolerance=.005)
    S.open_gripper()
    ax=Rot.from_quat(q).apply([0,0,1])
    S.move_linear(-.06*ax,speed=.3,tolerance=.015)
    return True


def clearance(O,p,R):
    if not len(O): return 1.
    L=R.inv().apply(O-p); best=1.
    for hx,hy,z0,z1 in ((.012,.055,-.04,.01),(.032,.104,-.10,-.031),(.055,.055,-.25,-.10)):
        d=np.c_[abs(L[:,0])-hx,abs(L[:,1])-hy,abs(L[:,2]-(z0+z1)/2)-(z1-z0)/2]
        best=min(best,(np.linalg.norm(np.maximum(d,0),axis=1)+np.minimum(d.max(1),0)).min())
    return best


def policy(app: Dimos) -> None:
    S=app.skills
    P0=look(app)
    try: objs=S.find_objects()
    except Exception: objs=[]
    b,k=find_stove(P0,objs); pan=find_pan(P0)
    a0=knob_bar(P0,k); a0=0. if a0 is None else wrap(a0,0)
    print(b,k,a0,pan)
    try: do_knob(app,k,a0)
    except Exception as e: print('knob error',e)
    P=P0
    for n in range(5):
        if app.Robot.tick()>500: return
        try:
            if n:
                S.open_gripper(); rise(app,TZ+.25)
                P=look(app)
                c=[x for x in (find_pan(P,z) for z in (TZ,TZ+.015,TZ+.03)) if x]
                pan=max(c,key=lambda x:x['sc']) if c else None
                print('again',pan)
                if pan and np.linalg.norm(pan['c']-b)<.04 and n<3:
                    a=knob_bar(P,k)
                    if a is None or abs(wrap(a-a0,0))<.65 or n==2:
                        do_knob(app,k,a0 if a is None else a); continue
            if pan is None: skill_pan(app,b)
            else: do_pan(app,P,pan,b,k,n)
        except Exception as e: print('error',e)
