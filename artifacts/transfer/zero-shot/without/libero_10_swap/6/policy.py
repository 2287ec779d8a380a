import numpy as np
from dimos_runtime import Dimos

CAMS = ('agentview', 'robot0_eye_in_hand')
REST = 0.437
APP = {'mug': [
    0.13, 0.097, 0.125, 0.002, 0.004, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.034,
    0.565, 0.367, 0.026,
], 'pud': [
    0.082, 0.047, 0.04, 0.284, 0.425, 0.006, 0.0, 0.0, 0.0, 0.0, 0.006, 0.001, 0.0, 0.0, 0.001,
    0.093, 0.182, 0.001, 0.0,
], 'plate': [
    0.137, 0.137, 0.032, 0.141, 0.051, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.001,
    0.08, 0.614, 0.113,
]}


class Run:
    def __init__(s,app):
        s.app=app; s.k=app.skills
    def P(s,cams=CAMS): return cloud([s.app.Camera.capture(c) for c in cams])
    def pos(s): return np.array(s.k.get_state().position)
    def left(s): return 520-s.app.Robot.tick()
    def go(s,xy,z,yaw=None,tol=.004,op=None,pitch=None):
        if yaw is not None and pitch is None: pitch=0.
        r=s.k.move_to_pose([float(xy[0]),float(xy[1]),float(z)],yaw=yaw,tolerance=tol,opening=op,pitch=pitch)
        print(s.app.Robot.tick(),'go',xy,z,r.reached,r.position_error,r.why)
        return r
    def up(s,z,tol=.02):
        p=s.pos()
        if p[2]<z-tol: s.go(p[:2],z,tol=tol)
    def survey(s):
        os_=s.k.find_objects(); P=s.P()
        m=pick_out(os_,'mug'); s.mug=body(m); s.mz=0.
        c=rim(P,s.mug)
        if c is not None: s.mug=c
        d=m.center[:2]-s.mug
        s.handle=d/np.linalg.norm(d) if np.linalg.norm(d)>.005 else np.array([0,1.])
        os_=[o for o in os_ if o is not m]
        pl=pick_out(os_,'plate'); s.plate=np.array(pl.center[:2])
        os_=[o for o in os_ if o is not pl]
        p=pick_out(os_,'pud')
        if p is not None and p.size[2]<.09:
            s.pud=np.array(p.center[:2]); s.pa=wrap(p.yaw)
        else:
            p=None; s.pud=np.array([-.2,0.]); s.pa=0.
        b=box(P,s.pud)
        if b: s.pud,s.pa=b
        O=P[(P[:,2]>.475)&(P[:,2]<.6)]
        O=O[np.linalg.norm(O[:,:2]-(s.mug+.015*s.handle),axis=1)>.075]
        s.other=np.concatenate([O[::3],[[5.,5.,0.]]]+[ring(body(o),o.size[1]/2,o.top) for o in os_ if o is not p and .09<o.size[2]<.2])
        print('mug',s.mug,s.handle,'plate',s.plate,'pud',s.pud,s.pa)
    def mugpts(s):
        return np.concatenate([ring(s.mug,.048,.55+s.mz),ring(s.mug+.07*s.handle,.012,.53+s.mz)])
    def refind_pud(s):
        b=box(s.P(),s.pud,.07)
        if b: s.pud,s.pa=b; return True
        p=pick_out(s.k.find_objects(),'pud')
        if p is not None and p.size[0]<.11 and p.top<.53 and p.hollow<.02:
            s.pud=np.array(p.center[:2]); s.pa=wrap(p.yaw); return True
        return False
    def move_pud(s,goal):
        s.up(.62)
        s.go(s.pud,.63,wrap(s.pa),.015,.08)
        b=box(s.P(),s.pud)
        if b: s.pud,s.pa=b
        xy,a,cl=pud_grasp(np.concatenate([s.other,s.mugpts()]),s.pud,s.pa)
        pitch=-.15 if (xy[0]<-.205 and cl>.03 and abs(a)<.5) else 0.
        print('pud grasp',xy,a,cl)
        if cl<.025: s.go(xy,.56,a,.005,pitch=pitch)
        else: s.go(xy,.50,a,.008,pitch=pitch)
        s.go(xy,.45,a,.004,pitch=pitch)
        g=s.k.close_gripper(); p=s.pos()
        if g.opening>.02:
            s.go(p[:2],.635,a,.02,pitch=pitch)
        if s.k.get_state().gripper_opening<.02:
            s.k.open_gripper(); s.up(.64); s.refind_pud(); return False
        u=axes(a)[0]; along=float((s.pud-p[:2])@u)
        t=goal-np.array([along,0.])
        z=float(np.clip(p[2],.446,.465))
        s.go(t,.625,0.,.02,pitch=pitch)
        if s.k.get_state().gripper_opening<.02:
            s.k.open_gripper(); s.refind_pud(); return False
        s.go(t,z+.035,0.,.008,pitch=pitch)
        s.go(t,z+.002,0.,.004,pitch=pitch)
        s.k.set_gripper_position(min(.08,g.opening+.018))
        s.pud=np.array(goal); s.pa=0.
        s.up(.63)
        return True
    def refind_mug(s):
        P=s.P()
        c=rim(P,s.mug,s.mz+.002,.05)
        if c is not None: s.mug=c; return True
        m=pick_out(s.k.find_objects(),'mug')
        if m is not None and .53<m.top<.57 and m.color[0]-m.color[2]<20:
            s.mug=body(m); s.mz=float(np.clip(m.top-.55,0,.02))
            c=rim(P,s.mug,s.mz)
            if c is not None: s.mug=c
            return True
        return False
    def move_mug(s,goal,floor,n=0):
        best=None
        for a in (0,.3,-.3,.6,-.6,1.,-1.,1.4,-1.4):
            for sg in (-1,1):
                d=sg*axes(a)[1]; xy=s.mug+.043*d
                sc=-abs(a-(0,.3,-.3)[n%3])*.3-3*max(0,d@s.handle-.3)-.3*(d@s.handle)+60*min(clearance(s.other,xy,.527,a),.015)
                if best is None or sc>best[0]: best=(sc,a,d)
        _,a,d=best; a=float(a)
        s.up(.62)
        s.go(s.mug+.043*d,.615,a,.012,.05)
        c=rim(s.P(),s.mug,s.mz,.025)
        if c is not None: s.mug=c
        xy=s.mug+.043*d
        s.go(xy,.575+s.mz,a,.006)
        s.go(xy,.526+s.mz,a,.004)
        s.k.close_gripper(); p=s.pos()
        h=p[2]-(REST+s.mz)
        off=-.043*d
        # rise over whatever stands near the way
        seg=goal-s.mug; O=s.other
        t=np.clip((O[:,:2]-s.mug)@seg/max(seg@seg,1e-6),0,1)
        near=O[np.linalg.norm(O[:,:2]-s.mug-t[:,None]*seg,axis=1)<.115]
        zc=max(.495,near[:,2].max()+.03 if len(near) else 0)+h
        s.k.move_linear([0,0,.03],speed=.15,tolerance=.01)
        s.go(p[:2],zc,a,.015)
        st=s.k.get_state()
        print('mug held',st.gripper_opening,st.holding)
        if st.gripper_opening<.0025 and not st.holding and rim(s.P(),s.mug,s.mz,.03) is not None:
            s.k.open_gripper(); s.refind_mug(); return False
        s.go(goal-off,zc,a,.02)
        s.go(goal-off,floor+h+.03,a,.006)
        p=s.pos(); zb=p[2]-h
        c=circle(s.P(CAMS[:1]),p[:2]+off,zb+.018,zb+.042,.030,.046,.035)
        print('held centre',c,p[:2]+off)
        if c is not None:
            off=.2*off+.8*(c-p[:2])
            if np.linalg.norm(goal-off-p[:2])>.006: s.go(goal-off,floor+h+.022,a,.004)
        t=goal-off; p=s.pos()
        s.k.move_linear([t[0]-p[0],t[1]-p[1],floor+h-.002-p[2]],speed=.1,tolerance=.004)
        s.k.set_gripper_position(.045)
        s.k.wait(.15)
        s.mug=np.array(goal); s.mz=floor-REST
        s.up(.63)
        return True
    def main(s):
        s.survey()
        goal=s.plate+np.array([0,.112])
        if abs(s.plate[1])<.04 and abs(s.plate[0]-.15)<.05:
            goal=np.array([.5*(goal[0]+.15),min(goal[1],max(.133,s.plate[1]+.102))])
        O=np.concatenate([s.other,s.mugpts()])
        if pud_grasp(O,s.pud,s.pa)[2]<.004 and pud_grasp(s.other,s.pud,s.pa)[2]>.004:
            s.move_mug(s.mug+np.array([.09,-.03]),REST); s.refind_mug()
        for i in range(3):
            if s.move_pud(goal):
                b=box(s.P(),goal,.07)
                if b is None: break
                s.pud,s.pa=b
                if np.linalg.norm(s.pud-goal)<.022: break
            if s.left()<260: break
        n=0
        while s.left()>40 and n<6:
            ok=s.move_mug(s.plate,.444,n); n+=1
            if not ok: continue
            s.k.wait(.3)
            s.go(s.plate+np.array([-.10,-.03]),.68,0.,.02,.08)
            seen=s.refind_mug()
            s.mz=.007 if np.linalg.norm(s.mug-s.plate)<.06 else 0.
            s.refind_pud()
            print('check',seen,s.mug,s.pud)
            if np.linalg.norm(s.pud-goal)>.03 and s.left()>90:
                s.move_pud(goal)
            elif not seen:
                m=pick_out(s.k.find_objects(),'mug')
                if m is not None and s.k.pick(m).holding: s.k.place([float(s.plate[0]),float(s.plate[1])])


def pick_out(os_,name):
    a=np.array(APP[name])
    if not os_: return None
    def cost(o):
        b=np.array(o.appearance)
        return 12*abs(a[:3]-b[:3]).sum()+abs(a[3:]-b[3:]).sum()
    return min(os_,key=cost)


def body(o): return np.array(o.body if o.body is not None else o.center[:2],float)[:2]


def cloud(frames):
    P=np.concatenate([f.points().reshape(-1,3) for f in frames])
    P=P[np.isfinite(P).all(1)]
    return P[(P[:,0]>-.36)&(P[:,0]<.4)&(abs(P[:,1])<.45)&(P[:,2]>.432)]


def rim(P,c,dz=0.,reach=.04):
    return circle(P,c,.541+dz,.555+dz,.040,.049,reach)


def wrap(a): return float((a+np.pi/2)%np.pi-np.pi/2)


def box(P,c,reach=.06):
    q=P[(P[:,2]>.4605)&(P[:,2]<.468)][:,:2]
    q=q[np.linalg.norm(q-c,axis=1)<reach]
    if len(q)<50: return None
    q=q[np.linalg.norm(q-np.median(q,axis=0),axis=1)<.065]
    if len(q)<50: return None
    best=None
    for a in np.radians(np.arange(-90,90,1.5)):
        R=np.array([[np.cos(a),-np.sin(a)],[np.sin(a),np.cos(a)]])
        lo,hi=np.percentile(q@R,[.5,99.5],axis=0); s=hi-lo
        if s[0]>=s[1] and (best is None or s.prod()<best[0]): best=(s.prod(),R@((lo+hi)/2),a,s)
    if best is None or not(.066<best[3][0]<.092 and .038<best[3][1]<.054): return None
    return best[1],float(best[2])


def ring(c,r,z):
    t=np.linspace(0,6.28,60); return np.c_[c[0]+r*np.cos(t),c[1]+r*np.sin(t),np.full(60,z)]


def pud_grasp(O,c,a):
    best=None
    for s in (0,-.008,.008,-.016,.016):
        for da in (0,.1,-.1):
            xy=c+s*axes(a)[0]; cl=clearance(O,xy,.45,a+da)
            sc=min(cl,.016)-.25*abs(s)-.04*abs(da)
            if best is None or sc>best[0]: best=(sc,xy,a+da,cl)
    return best[1:]


def axes(a): return np.array([np.cos(a),np.sin(a)]),np.array([-np.sin(a),np.cos(a)])


def clearance(O,xy,z,a):
    u,v=axes(a); d=O[:,:2]-xy; x=d@u; y=d@v; h=O[:,2]-z
    palm=np.hypot(np.maximum(abs(x)-.032,0),np.maximum(abs(y)-.104,0))[h>.025]
    wr=np.hypot(np.maximum(abs(x-.012)-.062,0),np.maximum(abs(y)-.06,0))[h>.083]
    return float(min(np.r_[palm,wr,.1]))


def circle(P,c,z0,z1,r0,r1,reach,nmin=25):
    q=P[(P[:,2]>z0)&(P[:,2]<z1)][:,:2]
    q=q[np.linalg.norm(q-c,axis=1)<reach+r1]
    if len(q)<nmin: return None
    rng=np.random.default_rng(0)
    if len(q)>900: q=q[rng.choice(len(q),900,replace=False)]
    def fit(s):
        w=np.linalg.lstsq(np.c_[2*s,np.ones(len(s))],(s**2).sum(1),rcond=None)[0]
        return w[:2],np.sqrt(max(w[2]+w[:2]@w[:2],0))
    best=None
    for _ in range(300):
        m,r=fit(q[rng.choice(len(q),3,replace=False)])
        if not r0<r<r1 or np.linalg.norm(m-c)>reach: continue
        k=abs(np.linalg.norm(q-m,axis=1)-r)<.003
        if best is None or k.sum()>best.sum(): best=k
    if best is None or best.sum()<nmin: return None
    m,r=fit(q[best])
    return m if r0-.003<r<r1+.003 else None


def policy(app: Dimos) -> None:
    r=Run(app)
    try:
        r.main()
    except Exception as e:
        print('error',repr(e))
        try:
            k=app.skills; k.open_gripper(); r.up(.66)
            os_=k.find_objects()
            pl=getattr(r,'plate',None)
            if pl is None: pl=pick_out(os_,'plate').center[:2]
            for name,t in (('pud',pl+np.array([0,.11])),('mug',pl)):
                o=pick_out(k.find_objects(),name)
                if np.linalg.norm(body(o)-t)>.025 and k.pick(o).holding: k.place([float(t[0]),float(t[1])])
        except Exception as e2:
            print('error',repr(e2))
