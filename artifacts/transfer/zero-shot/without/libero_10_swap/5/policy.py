import numpy as np
import scipy.ndimage as ndimage
from dimos_runtime import Dimos
from scipy.spatial.transform import Rotation as Rot

CAMS = ('agentview', 'robot0_eye_in_hand')


def cloud(fr):
    P=np.concatenate([f.points().reshape(-1,3) for f in fr.values()])
    return P[np.isfinite(P).all(1)]


def find_slot(objs,places,P):
    cad=max(objs,key=lambda o:o.size[0]*o.size[1])
    ang=wrap(cad.yaw-np.pi/2)
    f=np.array([np.cos(ang),np.sin(ang)]);s=np.array([-f[1],f[0]])
    c=cad.center[:2]-.037*f
    if abs(cad.size[0]-.439)>.012 or abs(cad.size[1]-.149)>.02:
        cs=[p for p in places if p.kind=='cavity' and .1<p.size[0]<.15 and .035<p.size[1]<.075]
        if cs:
            p=min(cs,key=lambda p:p.center[0]); ang=wrap(p.yaw-np.pi/2)
            f=np.array([np.cos(ang),np.sin(ang)]);s=np.array([-f[1],f[0]])
            c=p.center[:2]-(.065*f if p.size[2]>.052 and p.center[2]<.92 and len(cs)==1 else 0)
    u=(P[:,:2]-c)@f;v=(P[:,:2]-c)@s
    m=(u>-.045)&(u<-.015)&(abs(v)<.05)&(P[:,2]>.97)&(P[:,2]<1.045)
    if m.sum()>60:
        b,a=np.polyfit(v[m],u[m],1)
        if np.std(u[m]-a-b*v[m])<.002:
            c=c+f*(a+.0305);ang-=np.arctan(b)
    return c,ang


def quat(a): return np.array([np.cos(a/2),np.sin(a/2),0.,0.])


def find_book(objs,P,slot):
    T=np.array([.115,.031,.143])
    b=min(objs,key=lambda o:np.abs(o.size-T).sum())
    if np.abs(b.size-T).max()<.015: return b.center[:2],wrap(b.yaw),b.top
    Q=P[(P[:,2]>.998)&(P[:,2]<1.03)&(abs(P[:,0]+.12)<.45)&(abs(P[:,1])<.5)]
    Q=Q[~((abs(Q[:,0]-slot[0]-.037)<.085)&(abs(Q[:,1]-slot[1])<.23))]
    if len(Q)>10:
        ij=((Q[:,:2]+1)/.006).astype(int);G=np.zeros((340,340),bool);G[ij[:,0],ij[:,1]]=1
        L,n=ndimage.label(ndimage.binary_dilation(G));l=L[ij[:,0],ij[:,1]]
        rs=[rect(Q[l==k,:2]) for k in range(1,n+1) if (l==k).sum()>10]
        if rs:
            r=min(rs,key=lambda r:abs(r[2]-.115)+abs(r[3]-.03))
            if abs(r[2]-.115)<.035 and r[3]<.05: return r[0],r[1],1.023
    return b.center[:2],wrap(b.yaw),b.top


def refine(P,c,a,top):
    e=np.array([np.cos(a),np.sin(a)]);n=np.array([-e[1],e[0]]);D=P[:,:2]-c
    Q=P[(abs(D@e)<.08)&(abs(D@n)<.03)&(P[:,2]>top-.026)&(P[:,2]<top+.006)]
    if len(Q)>40:
        r=rect(Q[:,:2],a+np.radians(np.arange(-15,15,.5)))
        if abs(r[2]-.115)<.008 and abs(r[3]-.03)<.007: return r[0],r[1],top
    return c,a,top


def in_hand(P,p,ang,zmin):
    """sideways offset of the book's lower part from the tool, its tilt, and how far it hangs"""
    f=np.array([np.cos(ang),np.sin(ang),0]);s=np.array([-f[1],f[0],0]);D=P-p
    m=(abs(D@f)<.028)&(abs(D@s)<.11)&(D[:,2]<-.018)&(D[:,2]>-.16)&(P[:,2]>zmin)
    if m.sum()<150: return None
    Q=np.c_[D[m,2],D[m]@s];best=None
    for t in np.radians(np.arange(-25,25.1,.5)):
        v=-Q[:,0]*np.sin(t)+Q[:,1]*np.cos(t);lo,hi=np.percentile(v,[.3,99.7])
        k=hi-lo+.004*abs(t)
        if best is None or k<best[0]: best=(k,t,(lo+hi)/2,hi-lo)
    _,t,off,w=best
    if abs(w-.114)>.01: return None
    hang=-np.percentile(Q[:,0]*np.cos(t)+Q[:,1]*np.sin(t),.5)
    return off,t,hang


def wrap(a): return (a+np.pi/2)%np.pi-np.pi/2


def rect(Q,angs=None):
    if angs is None: angs=np.radians(np.arange(-90,90,.5))
    best=None
    for a in angs:
        e=np.array([np.cos(a),np.sin(a)]);n=np.array([-e[1],e[0]])
        u=Q@e;v=Q@n;v0,v1=np.percentile(v,[.5,99.5])
        if best is None or v1-v0<best[3]:
            best=(e*(u.min()+u.max())/2+n*(v0+v1)/2,a,np.ptp(u),v1-v0)
    return best


def policy(app: Dimos) -> None:
    S=app.skills
    def look(cams=CAMS): return {k:app.Camera.capture(k) for k in cams}
    def pos(): return np.array(S.get_state().position)
    def left(): return 520-app.Robot.tick()
    def held(): return .012<S.get_state().gripper_opening<.05
    def rise(z):
        d=z-pos()[2]
        if d>.008: S.move_linear([0,0,d],speed=.3,tolerance=.01)
    fr=look();P0=cloud(fr);objs=S.find_objects(fr)
    slot,ang=find_slot(objs,S.find_places(fr),P0)
    f=np.array([np.cos(ang),np.sin(ang),0]);s=np.array([-f[1],f[0],0]);Z=np.array([0,0,1.])
    C=np.r_[slot,0]+.002*f
    print('slot',slot,ang)
    def grab(first):
        if first: P,ob=P0,objs
        else:
            rise(1.2);S.move_to_pose([-.28,0,1.22],yaw=0.,tolerance=.02,opening=.08)
            fr=look();P=cloud(fr);ob=S.find_objects(fr)
        c,a,top=find_book(ob,P,slot)
        S.move_to_pose([c[0],c[1],max(top+.085,1.1)],quaternion=quat(a),tolerance=.01,opening=.08)
        c,a,top=refine(np.r_[P,cloud(look())],c,a,top)
        print('book',c,a,top)
        g=np.array([c[0],c[1],top-.026])
        S.move_to_pose([c[0],c[1],top+.03],quaternion=quat(a),tolerance=.004,opening=.065)
        r=S.move_to_pose(g,quaternion=quat(a),tolerance=.003)
        if r.position_error>.015:
            rise(top+.05);print(S.pick([c[0],c[1],top-.01]))
        else: S.close_gripper()
        if held():
            S.move_linear([0,0,.04],speed=.15,tolerance=.015);rise(1.2)
        return held()
    def insert():
        st=S.get_state();x=Rot.from_quat(st.quaternion).apply([1,0,0])
        yaw=ang+(np.pi/2 if np.arctan2(x[1],x[0])-ang>0 else -np.pi/2)
        q=quat(yaw);ZH=1.205;hang=.116;off=0.
        p=pos();goal=C+ZH*Z
        if np.linalg.norm(goal-p)>.1:
            for k in (.35,.7):
                y0=np.arctan2(x[1],x[0])
                S.move_to_pose(p+(goal-p)*k+.008*Z,quaternion=quat(y0+(yaw-y0)*min(1,k*1.2)),tolerance=.03)
        for dy,dx in ((0,0),(.005,.003),(-.005,.003),(.01,0),(-.01,0),(0,-.006)):
            if not held(): return False
            S.move_to_pose(C+ZH*Z-off*s,quaternion=q,tolerance=.003)
            for it in range(2):
                m=in_hand(cloud(look(CAMS[:1])),pos(),ang,1.062);print('in hand',m)
                if m is None: break
                o,t,h=m
                if .09<h<.145: hang=h
                if abs(t)>.045 and it==0:
                    q=(Rot.from_rotvec(f*t)*Rot.from_quat(S.get_state().quaternion)).as_quat()
                    S.move_to_pose(C+ZH*Z-o*s,quaternion=q,tolerance=.003);off=o
                    continue
                o=o-np.sin(t)*hang*.7
                off=float(np.clip(o,-.03,.03)) if abs(o)>.004 else .5*o
                break
            A=C+(dy-off)*s+dx*f
            S.move_to_pose(A+(1.068+hang)*Z,quaternion=q,tolerance=.002)
            ok=True
            for z,sp,tol in ((1.015+hang,.08,.004),(max(.94+hang,1.052),.12,.004)):
                r=S.move_linear(A+z*Z-pos(),speed=sp,tolerance=tol);print(r)
                if pos()[2]>z+.02: ok=False;break
            if ok or pos()[2]-hang<.972 or left()<70: break
            rise(ZH-.01)
        S.set_gripper_position(.052);S.wait(.4)
        S.move_linear([0,0,.03],speed=.15,tolerance=.01);S.open_gripper();rise(1.17);S.wait(.3)
        return True
    first=True
    for attempt in range(5):
        if left()<30: return
        try:
            if not first and not held():
                rise(1.17)
                P=cloud(look());D=P-C
                Q=P[(D@f>-.022)&(D@f<.06)&(abs(D@s)<.052)&(P[:,2]>1.005)&(P[:,2]<min(1.21,pos()[2]-.015))]
                if len(Q)>40:   # the book is at the caddy
                    top=np.percentile(Q[:,2],98);T=Q[Q[:,2]>top-.025]
                    c=(T.min(0)+T.max(0))/2
                    x=Rot.from_quat(S.get_state().quaternion).apply([1,0,0])
                    q=quat(ang+(np.pi/2 if x[1]>0 else -np.pi/2))
                    print('at caddy',c,top)
                    S.move_to_pose([c[0],c[1],top+.04],quaternion=q,tolerance=.006,opening=.065 if top>1.07 else 0.)
                    if top>1.07:
                        S.move_to_pose([c[0],c[1],max(top-.026,1.055)],quaternion=q,tolerance=.004);S.close_gripper()
                        rise(1.2)
                        if held(): insert()
                    else:
                        S.move_linear([0,0,-.045],speed=.1)
                        S.move_linear(f*(-.015 if attempt%2 else .015),speed=.05,tolerance=.005)
                        rise(1.17);S.open_gripper()
                    continue
            was=first;first=False
            if held() or grab(was): insert()
            else: S.open_gripper()
        except Exception as e:
            print('error',repr(e));first=False
