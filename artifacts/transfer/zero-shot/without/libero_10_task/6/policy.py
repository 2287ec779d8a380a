import numpy as np
from dimos_runtime import Dimos
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation as Rot

CAMS = ('agentview', 'robot0_eye_in_hand')
TABLE = 0.425


def run(app):
    S=app.skills
    def look(): return {c:app.Camera.capture(c) for c in CAMS}
    def pos(): return np.array(app.Robot.sense()['eef_position'])
    def gap(): return float(np.ravel(app.Robot.sense()['gripper_opening'])[0])
    def left(): return 520-app.Robot.tick()
    def go(p,q,tol=.003,op=None):
        r=S.move_to_pose(np.array(p,float),quaternion=q,tolerance=tol,opening=op)
        print(app.Robot.tick(),'go',np.round(p,3),r.reached,round(r.position_error,4),r.why); return r
    def up(z,tol=.015):
        p=pos()
        if p[2]<z-tol: S.move_linear([0,0,z-p[2]],speed=.4,tolerance=tol)
    fr=look(); obs=S.find_objects(fr); P=cloud(fr)
    pl,e=get_plate(obs); plate=np.array(pl.center[:2])
    pud,e=get_pud(obs); red=get_red(obs)
    near=np.array([-.19,0.]) if red is None else np.array(red.body if red.body is not None else red.center[:2])
    m=rim(P,near) or rim(P,near,.2) or (near,.574)
    hd=handle_dir(P,*m)
    goal=plate+[0,.113]
    if abs(plate[1])<.045 and abs(plate[0]-.15)<.06:
        goal=np.array([.5*(plate[0]+.15),np.clip(goal[1],.105,.137)])
    # the pudding first: afterwards the tall mug would be in the palm's way
    for att in range(3):
        if att and left()<290: break
        p,yaw,lean,sh,cl=pud_grasp(P,pud); q=quat(yaw,lean)
        p[2]-=.002*att
        go([p[0],p[1],.60],q,.012,.08)
        go([p[0],p[1],p[2]+.035],q,.006)
        go(p,q,.003)
        S.close_gripper(); at=pos()
        if gap()>.02:
            up(.525)
        if gap()>.02:
            q=quat(0,lean); off=float(np.dot(at[:2]-pud.center[:2],[np.cos(yaw),np.sin(yaw)]))
            t=goal+[off,0]
            go([t[0],t[1],.515],q,.01)
            go([t[0],t[1],at[2]+.003],q,.004)
            S.set_gripper_position(min(.08,gap()+.018))
            up(.62,.02)
        else:
            S.open_gripper(); up(.62,.02)
        fr=look(); obs=S.find_objects(fr); P=cloud(fr)
        o,e=get_plate(obs)
        if e<.02 and np.linalg.norm(o.center[:2]-plate)<.05: plate=np.array(o.center[:2])
        o,e=get_pud(obs)
        if e>.05: break
        pud=o; d=pud.center[:2]-goal; print('pudding',pud.center,goal)
        if abs(d[0])<.028 and -.03<d[1]<max(.01,.146-goal[1]): break
    bias=.004
    for att in range(4):
        if left()<70: break
        P=cloud(look())
        m2=rim(P,m[0]) or (rim(P,m[0],.6) if att else None)
        if m2 is not None:
            m=m2
            if att: hd=handle_dir(P,*m)
        elif att: break
        c,top=m
        # grip the rim on the side away from the handle
        u=-hd
        a=wrap(np.arctan2(u[1],u[0])-np.pi/2)
        yaw=0. if abs(a)<.5 else float(np.clip(a,-.8,.8))
        v=np.array([-np.sin(yaw),np.cos(yaw)]); v=v if v@u>=0 else -v
        q=quat(yaw); g=c+.0395*v
        up(top+.045,.012)
        go([g[0],g[1],top+.045],q,.007,.045)
        go([g[0],g[1],top-.022],q,.003)
        S.close_gripper(); at=pos(); print('rim',gap())
        if gap()>.03:
            S.set_gripper_position(.045); up(top+.06); continue
        rel=np.r_[c,top]-at; rel[:2]=-.0395*v
        far=np.linalg.norm(c-plate)>.06
        S.move_linear([0,0,.13 if far else .045],speed=.25,tolerance=.012)
        if far and gap()<.003:
            Q=cloud(look())
            if ((np.linalg.norm(Q[:,:2]-c,axis=1)<.048)&(Q[:,2]>.46)&(Q[:,2]<.50)).sum()>80:
                S.set_gripper_position(.045); continue
        aim=plate+bias*hd; t=aim-rel[:2]
        hz=.50+.137-rel[2]
        if far:
            p=pos(); S.move_linear([t[0]-p[0],t[1]-p[1],-.015],speed=.3,tolerance=.02)
        go([t[0],t[1],hz],q,.006)
        def measure():
            p=pos(); r=p+rel
            return p,held(cloud({'a':app.Camera.capture(CAMS[0])}),r[:2],r[2])
        p,h=measure(); print('held',h,gap())
        if h is None and gap()<.0012:
            S.set_gripper_position(.045); up(.66); continue
        b=rel-[0,0,.137]
        if h is not None:
            b=h[0]-p; ax=h[1]; tilt=np.arccos(ax[2])
            if tilt<.1: b[2]+=np.clip(h[2]-h[0][2],-.02,0)
            else:
                b[2]-=.0395*max(0,-float(ax[:2]@v))
                w=np.cross(ax,[0,0,1.]); R=Rot.from_rotvec(w/np.linalg.norm(w)*min(tilt*.85,.4))
                q=(R*Rot.from_quat(q)).as_quat(); b=R.apply(b)
        t=np.r_[aim,.4445]-b
        go(t+[0,0,.02],q,.004)
        p=pos(); S.move_linear(t-p-[0,0,.002],speed=.08,tolerance=.003)
        S.set_gripper_position(.035)
        S.wait(.2)
        S.move_linear([0,0,.075],speed=.2,tolerance=.012)
        S.wait(.3)
        m=(aim,.581)
        m2=rim(cloud(look()),aim)
        if m2 is not None and np.linalg.norm(m2[0]-aim)<.012: bias=.016 if bias<.01 else -.008


def cloud(fr):
    P=np.concatenate([f.points().reshape(-1,3) for f in fr.values()])
    P=P[np.isfinite(P).all(1)]
    return P[(P[:,0]>-.36)&(P[:,0]<.35)&(abs(P[:,1])<.4)&(P[:,2]>TABLE+.006)]


def get_plate(obs):
    def c(o): return abs(o.size[0]-.137)+abs(o.size[1]-.137)+2*abs(o.top-.4565)
    o=min(ontable(obs),key=c,default=None)
    return (o,c(o)) if o is not None else (None,9)


def get_pud(obs):
    def c(o): return abs(o.size[0]-.083)+abs(o.size[1]-.049)+abs(o.top-.465)+max(0,np.mean(o.color)-80)/2000
    o=min(ontable(obs),key=c,default=None)
    return (o,c(o)) if o is not None else (None,9)


def get_red(obs):
    l=[o for o in ontable(obs) if o.top>.53]
    return max(l,key=lambda o:(o.color[0]-o.color[1])/200+o.top,default=None)


def rim(P,near,rad=.09):
    Q=P[(np.linalg.norm(P[:,:2]-near,axis=1)<rad)&(P[:,2]>.562)&(P[:,2]<.595)]
    if len(Q)<25: return None
    top=np.percentile(Q[:,2],98); Q=Q[Q[:,2]>top-.008]
    s=least_squares(lambda c:np.linalg.norm(Q[:,:2]-c,axis=1)-.0425,Q[:,:2].mean(0),loss='soft_l1',f_scale=.002)
    if np.median(abs(s.fun))>.004: return None
    return s.x,top


def handle_dir(P,c,top):
    d=P[:,:2]-c; r=np.linalg.norm(d,axis=1)
    m=(r>.052)&(r<.085)&(P[:,2]>top-.07)&(P[:,2]<top-.005)
    if m.sum()<5: return np.array([0.,-1.])
    v=np.median(d[m],axis=0); return v/np.linalg.norm(v)


def pud_grasp(P,o):
    c=o.center[:2]; y0=wrap(o.yaw); z=o.top-.013
    Q=P[(P[:,2]>o.top+.012)&(P[:,2]<.59)&(np.linalg.norm(P[:,:2]-c,axis=1)<.2)][::2]
    best=None
    for lean in (0,.15,.3):
      for sh in (0,.01,.02,-.01):
        for dy in (0,.12,-.12,.25,-.25):
            p=np.r_[c+sh*np.array([np.cos(y0),np.sin(y0)]),z]; R=Rot.from_quat(quat(y0+dy,lean)).as_matrix()
            cl=1.
            if len(Q):
                L=(Q-p)@R
                for hx,hy,b in((.032,.104,.031),(.06,.06,.09)):
                    d=np.stack([abs(L[:,0])-hx,abs(L[:,1])-hy,L[:,2]+b],1)
                    cl=min(cl,d.max(1).min())
            cost=lean+abs(sh)*12+abs(dy)*1.2+120*max(0,.008-cl)
            if best is None or cost<best[0]: best=(cost,p,y0+dy,lean,sh,cl)
    return best[1:]


def quat(yaw=0.,lean=0.):
    return (Rot.from_euler('z',yaw)*Rot.from_euler('y',lean)*Rot.from_quat([1,0,0,0])).as_quat()


def wrap(a): return (a+np.pi/2)%np.pi-np.pi/2


def held(P,c,top):
    """Axis of the mug whose rim is expected at c, top: bottom centre, axis."""
    Q=P[(np.linalg.norm(P[:,:2]-c,axis=1)<.075)&(P[:,2]<top-.04)&(P[:,2]>max(top-.165,.470))]
    if len(Q)<120: return None
    def f(p):
        h=Q[:,2]-top
        return np.linalg.norm(Q[:,:2]-p[:2]-h[:,None]*p[2:],axis=1)-(.0412+.033*h)
    s=least_squares(f,[c[0],c[1],0,0],loss='soft_l1',f_scale=.002,x_scale=[1,1,10,10])
    s=least_squares(f,s.x,loss='cauchy',f_scale=.0015,x_scale=[1,1,10,10])
    ok=abs(s.fun)<.003
    if ok.mean()<.55 or np.linalg.norm(s.x[2:])>.6 or np.linalg.norm(s.x[:2]-c)>.025: return None
    ax=np.r_[s.x[2:],1.]; ax/=np.linalg.norm(ax)
    return np.r_[s.x[:2]-.137*ax[:2],top-.137*ax[2]],ax,Q[ok,2].min()


def ontable(obs): return [o for o in obs if o.center[0]>-.36 and o.top<.62]


def policy(app: Dimos) -> None:
    try:
        run(app)
    except Exception as ex:
        print('error',repr(ex))
