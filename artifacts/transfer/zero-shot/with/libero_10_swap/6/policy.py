import numpy as np
from dimos_runtime import Dimos
from dimos_runtime import Grasp
from mugs import rim_circle
from objects import best_match
from pathlib import Path
from scipy.optimize import least_squares
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation as Rot

PUD = ((0.082, 0.047, 0.04), (55, 39, 32))
H = 0.113
PROFILE = np.load(Path(__file__).with_name("profile.npy"))


def frames(app): return [app.Camera.capture(c) for c in ('agentview','robot0_eye_in_hand')]


def cloud(fr):
    p=np.vstack([f.points().reshape(-1,3) for f in fr]); return p[np.isfinite(p).all(1)]


def identify(objs):
    plate=best_match(objs,(.137,.137,.032),(167,152,147))
    rest=[o for o in objs if o is not plate]
    tall=[o for o in rest if o.size[2]>.08] or rest
    mug=min(tall,key=lambda o:abs(o.top-.55)/.01+abs(int(o.color[0])-int(o.color[2]))/10+abs(o.size[1]-.097)/.02)
    low=[o for o in rest if o.size[2]<.07 and o.top>.452]
    return plate,mug,(best_match(low,*PUD) if low else None)


def obstacles(P,objs):
    out=[np.array([[9.,9.,9.]])]
    for o in objs:
        if o.size[2]<.07 or o.top>.66: continue
        out.append(P[(np.linalg.norm(P[:,:2]-o.center[:2],axis=1)<o.size[0]/2+.005)&(P[:,2]>.47)&(P[:,2]<o.top+.002)][::3])
    return np.vstack(out)


def go(app,p,q,tol=.004,opening=None):
    r=app.skills.move_to_pose(np.array(p,float),quaternion=q,tolerance=tol,opening=opening)
    print('go',np.round(p,3),r.reached,round(r.position_error,4),r.why,app.Robot.tick()); return r


def quat(yaw,lean=0.):
    yaw=(yaw+np.pi/2)%np.pi-np.pi/2
    return (Rot.from_rotvec([0,0,yaw])*Rot.from_rotvec([0,lean,0])*Rot.from_quat([1,0,0,0])).as_quat()


def pud_grasp(o,O):
    best=None; y0=(o.yaw+np.pi/2)%np.pi-np.pi/2; u=np.array([np.cos(y0),np.sin(y0),0])
    for sh in (0,.01,-.01,-.02,.02):
        pos=np.r_[o.center[:2],max(o.top-.017,.447)]+sh*u
        lean=float(np.clip((.335-nrm(pos[:2]-[-.51,0]))/.2,0,.35)) if abs(y0)<.8 else 0.
        for dy in (0,.15,-.15):
            q=quat(y0+dy,lean); c=hand_clear(O,pos,q)
            sc=min(c,.018)-.25*abs(sh)-.04*abs(dy)-.01*lean
            if best is None or sc>best[0]: best=(sc,pos,q,c)
    return best[1:]


def move_mug(app,mug,c,top,P,O,xy,floor):
    s=app.skills; g=mug_rim_grasp(P,c,top,O)
    rise(app,.61); go(app,np.r_[g.position[:2],.615],g.quaternion,.012,.06)
    go(app,g.position+[0,0,.04],g.quaternion,.004); go(app,g.position,g.quaternion,.003)
    s.close_gripper(); st=s.get_state(); print('mug grip',st.gripper_opening)
    if st.gripper_opening<.0025 or st.position[2]>top-.003:
        s.open_gripper(); rise(app,.63); return False
    Ri=Rot.from_quat(st.quaternion).inv()
    bl=Ri.apply(np.r_[c,top-H]-st.position); al=Ri.apply([0,0,1.]); q=g.quaternion
    F=O[np.linalg.norm(O[:,:2]-c,axis=1)>.09]; F=F[F[:,2]<1]
    v=xy-c; zb=.495
    if len(F):
        t=np.clip((F[:,:2]-c)@v/max(v@v,1e-9),0,1); m=np.linalg.norm(F[:,:2]-c-t[:,None]*v,axis=1)<.1
        if m.any(): zb=max(zb,F[m,2].max()+.03)
    s.move_linear([0,0,zb-(top-H)],speed=.25,tolerance=.012)
    def aim(z): return np.r_[xy,z]-Rot.from_quat(q).apply(bl)
    if s.get_state().gripper_opening>.002:
        s.move_linear(aim(zb)-s.get_state().position,speed=.25,tolerance=.012)
        go(app,aim(floor+.04),q,.006)
    if s.get_state().gripper_opening<.002:
        s.open_gripper(); rise(app,.63); return False
    for i in range(2):
        st=s.get_state(); R=Rot.from_quat(st.quaternion)
        b0=st.position+R.apply(bl)
        b,a,n=fit_mug(cloud(frames(app)),b0,R.apply(al),.468,st.position[2]-.012)
        print('held',b,a,n)
        if n<80 or nrm(b-b0)>.05 or a[2]<.8: break
        bl=R.inv().apply(b-st.position); al=R.inv().apply(a)
        w=np.cross(a,[0,0,1.])
        if i or nrm(w)<.07: break
        q=(Rot.from_rotvec(w*min(1,.35/nrm(w)))*R).as_quat(); go(app,aim(floor+.04),q,.004)
    go(app,aim(floor+.018),q,.004)
    s.move_linear(aim(floor-.005)-s.get_state().position,speed=.1,tolerance=.003)
    s.wait(.1); s.set_gripper_position(.04); s.wait(.15)
    s.move_linear([0,0,.05],speed=.2,tolerance=.012); rise(app,.63)
    return True


def refind_mug(app,guesses):
    fr=frames(app); P=cloud(fr); objs=app.skills.find_objects(); up=np.array([0,0,1.])
    cand=[o for o in objs if .535<o.top<.57 and abs(int(o.color[0])-int(o.color[2]))<22]
    best=None
    for c in [rim_circle(fr,o)[0] for o in cand]+list(guesses):
        b,a,n=fit_mug(P,np.r_[c,.441],up,.47,.572)
        if n>80 and a[2]>.9: best=(b+H*a,b); break
    return best,P,objs


def move_pud(app,o,O,xy):
    s=app.skills; pos,q,c=pud_grasp(o,O)
    rise(app,.62); go(app,np.r_[pos[:2],.615],q,.008,.08)
    n=[k for k in s.find_objects() if nrm(k.center[:2]-o.center[:2])<.05 and is_pud(k)]
    if n: o=n[0]; pos,q,c=pud_grasp(o,O)
    go(app,pos+[0,0,.045],q,.005); go(app,pos,q,.004)
    g=s.close_gripper(); st=s.get_state(); off=o.center[:2]-st.position[:2]; z=st.position[2]
    yv=Rot.from_quat(q).as_matrix()[:2,1]; off=off-(off@yv)*yv
    if g.opening>.02:
        go(app,np.r_[pos[:2]+[.005,0],.63],q,.015)
    if s.get_state().gripper_opening<.02:
        s.open_gripper(); rise(app,.62); return False
    y0=(o.yaw+np.pi/2)%np.pi-np.pi/2
    if abs(y0)>.2:
        T=Rot.from_rotvec([0,0,-y0]); q=(T*Rot.from_quat(q)).as_quat(); off=T.apply(np.r_[off,0])[:2]
    t=xy-off
    go(app,np.r_[t,.625],q,.015)
    w=s.get_state().gripper_opening
    if w<.02: s.open_gripper(); return False
    go(app,np.r_[t,z+.04],q,.006); go(app,np.r_[t,min(z,.462)+.004],q,.004)
    s.set_gripper_position(min(.08,w+.016)); rise(app,.60)
    return True


def nrm(v): return float(np.linalg.norm(v))


def is_pud(o,t=1.): return abs(o.size[0]-.082)<.008*t and abs(o.size[1]-.047)<.006*t and o.top<.48


def left(app): return 520-app.Robot.tick()


def fit_mug(P,b,ax,zlo,zhi):
    """bottom centre, axis, inlier count"""
    tree=cKDTree(PROFILE); b=np.array(b,float)
    d=P-b; h=d@ax; r=np.linalg.norm(d-h[:,None]*ax,axis=1)
    p=P[(r<.08)&(h>-.025)&(h<H+.015)&(P[:,2]>zlo)&(P[:,2]<zhi)]
    if len(p)<100: return b,ax,0
    p=p[::max(1,len(p)//1200)]
    x0=np.r_[b,ax[:2]/ax[2]]
    def A(x):
        a=np.r_[x[3:],1.]; return a/nrm(a)
    def res(x):
        a=A(x); d=p-x[:3]; h=d@a; r=np.linalg.norm(d-h[:,None]*a,axis=1)
        return tree.query(np.c_[r,h])[0]
    x=x0
    for sc in (.008,.0025):
        x=least_squares(lambda x:np.r_[res(x),(x-x0)*[.05,.05,.3,.01,.01]],x,loss='cauchy',f_scale=sc,x_scale=[.01,.01,.01,.1,.1],max_nfev=40).x
    e=res(x)<.004
    if e.mean()<.55: return b,ax,0
    return x[:3],A(x),int(e.sum())


def hand_clear(O,pos,q):
    pts=[[x,y,-z] for x in (-.032,0,.032) for y in np.linspace(-.104,.104,15) for z in (.031,.09)]
    pts+=[[.06*np.cos(a),.06*np.sin(a),-z] for a in np.linspace(0,6.28,20) for z in (.095,.125)]
    W=Rot.from_quat(q).apply(pts)+pos
    d=np.linalg.norm(W[:,None,:2]-O[None,:,:2],axis=2)
    return float(np.hypot(d,np.maximum(0,W[:,None,2]-O[None,:,2])).min())


def mug_rim_grasp(P,c,top,O):
    d=P[:,:2]-c; r=np.linalg.norm(d,axis=1); m=(r>.056)&(r<.088)&(P[:,2]>top-.06)&(P[:,2]<top-.005)
    hd=np.median(d[m],axis=0) if m.sum()>8 else np.array([0,1.])
    a0=np.arctan2(-hd[1],-hd[0]); O=O[np.linalg.norm(O[:,:2]-c,axis=1)>.09]; best=None
    for da in (0,.3,-.3,.6,-.6,1.,-1.,1.57,-1.57):
        a=a0+da; pos=np.r_[c+.0435*np.array([np.cos(a),np.sin(a)]),top-.022]; q=quat(a+np.pi/2)
        sc=min(hand_clear(O,pos,q),.015)-.004*abs(da)
        if best is None or sc>best[0]: best=(sc,pos,q)
    return Grasp(position=best[1],quaternion=best[2],opening=.06,width=.006,clear=True,part='rim')


def rise(app,z,tol=.015):
    st=app.skills.get_state()
    if st.position[2]<z-tol: go(app,np.r_[st.position[:2],z],st.quaternion,tol)


def policy(app: Dimos) -> None:
    s=app.skills; fr=frames(app); P=cloud(fr); objs=s.find_objects()
    plate,mug,pud=identify(objs)
    c,_=rim_circle(fr,mug); top=mug.top; O=obstacles(P,objs); pc=np.array(plate.center[:2])
    if pud is None:
        go(app,[-.17,0,.68],quat(0),.01); pud=identify(s.find_objects())[2]
    xy=pc+[np.clip(.15-pc[0],-.015,.015),np.clip(.10-pc[1],.108,.125)]
    try:
        Of=O[np.linalg.norm(O[:,:2]-c,axis=1)>.09]; cl=pud_grasp(pud,O)[2]
        if cl<.006 and pud_grasp(pud,Of)[2]>cl+.003:   # the white mug blocks the palm: park it
            spots=[pc+d for d in ([-.08,-.19],[0,-.2],[-.15,-.24])]
            park=max(spots,key=lambda k:min(.12,np.linalg.norm(Of[:,:2]-k,axis=1).min()))
            move_mug(app,mug,c,top,P,O,park,.437)
            f,P,objs=refind_mug(app,[park,c]); O=obstacles(P,objs)
            c,top=(f[0][:2],f[0][2]) if f else (park,top)
        for i in range(3):
            ok=move_pud(app,pud,O,xy)
            seen=s.find_objects()
            n=[o for o in seen if o.top<.53 and o.size[0]<.11 and o.size[0]>.04 and o.top>.455 and o.color[0]<100]
            n=best_match(n,*PUD) if n else None
            if n is not None: print('pudding',n.center,n.size)
            if ok and (n is None or nrm(n.center[:2]-xy)<.025 or not is_pud(n,2)): break
            if n is not None: pud=n
            if left(app)<270: break
            j=s.get_state().joint_positions
            if j[3]<-3.02 or abs(j[4])>2: s.recover_posture()
        k=[o for o in seen if abs(o.size[0]-.137)<.005 and abs(o.size[1]-.137)<.005 and o.top<.47]
        if k: pc=np.array(k[0].center[:2])
    except Exception as e:
        print('pudding error',repr(e))
    for i in range(4):
        try:
            if i==0:
                try:
                    P2=cloud(frames(app)); b,a,n=fit_mug(P2,np.r_[c,top-H],np.array([0,0,1.]),.47,.565)
                    if n>80 and a[2]>.98 and nrm((b+H*a)[:2]-c)>.007: c=(b+H*a)[:2]; P=P2
                except Exception as e: print(repr(e))
            move_mug(app,mug,c,top,P,O,pc,plate.top-.012)
            s.wait(.3)
            if left(app)<50: break
            f,P,objs=refind_mug(app,[pc,c]); O=obstacles(P,objs)
            k=[o for o in objs if abs(o.size[0]-.137)<.005 and abs(o.size[1]-.137)<.005 and o.top<.47]
            if k: pc=np.array(k[0].center[:2])
            if f: c,top=f[0][:2],f[0][2]
        except Exception as e:
            print('mug error',repr(e))
