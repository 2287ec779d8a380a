import numpy as np
import scipy.ndimage as ndimage
from dimos_runtime import Dimos
from scipy.spatial.transform import Rotation as Rot

CAMS = ('agentview', 'robot0_eye_in_hand')


def find_slot(app):
    objs=app.skills.find_objects()
    cad=min(objs,key=lambda o:abs(o.size[0]-.439)+abs(o.size[1]-.149)+2*abs(o.size[2]-.176))
    yaw=wrap(cad.yaw-np.pi/2); c=cad.center[:2]
    good=abs(cad.size[0]-.439)<.02 and abs(cad.size[1]-.149)<.02
    xy=c-.037*np.array([np.cos(yaw),np.sin(yaw)])
    ps=[p for p in app.skills.find_places() if p.kind=='cavity' and abs(p.size[0]-.13)<.015 and abs(p.size[1]-.055)<.013]
    if good: ps=[p for p in ps if np.linalg.norm(p.center[:2]-xy)<.012]
    if ps:
        p=min(ps,key=lambda p:p.center[0]); q=p.center[:2].copy()
        if good: xy=(xy+q)/2
        else:
            yaw=wrap(p.yaw-np.pi/2); xy=q
            if len(ps)==1 and p.size[2]>.052: xy=q-.065*np.array([np.cos(yaw),np.sin(yaw)])
    return xy,yaw,cad.top


def find_book(app,slot,syaw,rim):
    P=cloud(app); n=np.array([np.cos(syaw),np.sin(syaw)]); t=np.array([-n[1],n[0]])
    d=P[:,:2]-slot
    inc=(abs(d@n-.037)<.085)&(abs(d@t)<.23)
    P=P[~inc&(P[:,2]>rim-.056)&(P[:,2]<rim-.02)&(P[:,0]>-.55)&(P[:,0]<.25)&(abs(P[:,1])<.45)]
    if len(P)<20: return None
    ij=((P[:,:2]-P[:,:2].min(0))/.008).astype(int); G=np.zeros(ij.max(0)+1,bool); G[ij[:,0],ij[:,1]]=True
    lab,k=ndimage.label(ndimage.binary_dilation(G),np.ones((3,3))); l=lab[ij[:,0],ij[:,1]]; best=None
    for i in range(1,k+1):
        Q=P[l==i]
        if len(Q)<20: continue
        c,s,a=rect(Q[:,:2],np.arange(0,np.pi/2,.01))
        if s[1]>s[0]: s=s[::-1]; a+=np.pi/2
        e=abs(s[0]-.114)+2*abs(s[1]-.03)
        if best is None or e<best[0]: best=(e,c,wrap(a),float(np.percentile(Q[:,2],98)))
    return best[1:] if best and best[0]<.05 else None


def wrap(a): return (a+np.pi/2)%np.pi-np.pi/2


def cloud(app,cams=CAMS):
    P=np.vstack([app.Camera.capture(c).points().reshape(-1,3) for c in cams])
    return P[np.isfinite(P).all(1)]


def down(a): return Rot.from_euler('z',a)*Rot.from_euler('x',np.pi)


def grab(app,book):
    S=app.skills; c,a,top=book; q=down(a).as_quat(); p=S.get_state().position
    if np.linalg.norm(p[:2]-c)>.05: S.move_to_pose([*c,top+.09],quaternion=q,tolerance=.025,opening=.07)
    S.move_to_pose([*c,top+.03],quaternion=q,tolerance=.004,opening=.07)
    S.move_to_pose([*c,top-.022],quaternion=q,tolerance=.003)
    g=S.close_gripper(); z=S.get_state().position[2]; print('grip',g)
    if not .015<g.opening<.045:
        S.open_gripper(); S.move_linear([0,0,.14],speed=.4,tolerance=.02); return None
    S.wait(.1)
    S.move_linear([0,0,.16],speed=.35,tolerance=.02)
    if S.get_state().gripper_opening<.012:
        S.open_gripper(); return None
    return z-(top-.139)


def insert(app,slot,syaw,rim,hang,a):
    S=app.skills; n=np.array([np.cos(syaw),np.sin(syaw)]); t=np.array([-n[1],n[0]])
    R=down(syaw+(np.pi/2 if a-syaw>-.25 else -np.pi/2)); aim=slot+.004*n; zh=rim+.028
    p=S.get_state().position; mid=aim+.5*(p[:2]-aim)
    S.move_to_pose([*mid,zh+hang+.015],quaternion=R.as_quat(),tolerance=.02)
    goal=np.array([*aim,zh+hang])
    print(S.move_to_pose(goal,quaternion=R.as_quat(),tolerance=.004))
    for k,(dn,dt) in enumerate([(0,0),(-.004,.005),(-.004,-.005),(.003,.009),(.003,-.009),(-.008,0)]):
        xy=aim+dn*n+dt*t; off=np.array([0,0,-hang])
        for i in range(3):
            st=S.get_state()
            if st.gripper_opening<.012: return False
            m=in_hand(app,syaw,rim,hang); turn=0.
            if m is not None:
                b,D=m; off=D.apply(b-st.position); R2=D*Rot.from_quat(st.quaternion); turn=D.magnitude()
                if R2.as_matrix()[2,2]<-.9: R=R2
                else: off=b-st.position
            goal=np.array([*xy,zh])-off; err=np.linalg.norm((goal-st.position)[:2])
            print('align',k,i,off,err,turn,app.Robot.tick())
            if err<.0025 and turn<.03: break
            S.move_to_pose(goal,quaternion=R.as_quat(),tolerance=.002)
        for zb in (rim-.02,rim-.08,rim-.138):
            goal=np.array([*xy,zb])-off; goal[2]=max(goal[2],rim-.024)
            r=S.move_linear(goal-S.get_state().position,speed=.14,tolerance=.004)
            print('down',r)
            if r.position[2]-goal[2]>.012: break
        bottom=S.get_state().position[2]+off[2]
        if bottom<rim-.09 or app.Robot.tick()>430 or k==5: break
        S.move_linear([0,0,zh-bottom+.005],speed=.3,tolerance=.006)
    S.set_gripper_position(.05); S.wait(.5)
    S.move_linear([0,0,.04],speed=.15,tolerance=.01); S.open_gripper()
    S.move_linear([0,0,.09],speed=.3,tolerance=.02); S.wait(.3)
    return True


def rect(X,angles):
    best=None
    for a in angles:
        A=np.array([[np.cos(a),np.sin(a)],[-np.sin(a),np.cos(a)]])
        lo,hi=np.percentile(X@A.T,[.4,99.6],axis=0); s=hi-lo
        if best is None or s.prod()<best[0]: best=(s.prod(),(lo+hi)/2@A,s,a)
    return best[1:]


def in_hand(app,syaw,rim,hang):
    """(world middle of the held book's bottom, world rotation that squares it), or None."""
    p=app.skills.get_state().position; Z=Rot.from_euler('z',syaw)
    P=cloud(app,CAMS[:1]); Q=Z.inv().apply(P-p)
    Q=Q[(abs(Q[:,0])<.05)&(abs(Q[:,1])<.11)&(Q[:,2]<-.022)&(P[:,2]>rim+.005)]
    if len(Q)<200: return None
    m=abs(Q[:,1]-np.median(Q[:,1]))<.04; A=np.c_[np.ones(len(Q)),Q[:,1:]]
    for tol in (.008,.004,.0025,.0025):
        w=np.linalg.lstsq(A[m],Q[m,0],rcond=None)[0]; m=abs(A@w-Q[:,0])<tol
        if m.sum()<150: return None
    F=Q[m]; c,s,a=rect(F[:,1:],sorted(np.arange(-.5,.501,.01),key=abs))
    print('face',w,c,s,a,len(F))
    if abs(s[0]-.113)>.014 or abs(w[1])>.3 or abs(w[2])>.3: return None
    yz=c-s[1]/2*np.array([-np.sin(a),np.cos(a)])
    b=np.array([w[0]+w[1:]@yz-.015,yz[0],yz[1]-.001])
    if abs(b[2]+hang)>.025: b[2]=min(b[2],-hang)
    rv=np.array([-a if abs(a)>.035 else 0.,-np.arctan(w[2]),np.arctan(w[1])])
    return p+Z.apply(b),Rot.from_rotvec(Z.apply(rv))


def policy(app: Dimos) -> None:
    S=app.skills
    slot,syaw,rim=find_slot(app); print('slot',slot,syaw,rim)
    n=np.array([np.cos(syaw),np.sin(syaw)]); t=np.array([-n[1],n[0]])
    for attempt in range(5):
        if app.Robot.tick()>470: break
        book=find_book(app,slot,syaw,rim)
        if book is None and attempt==0:
            o=min(S.find_objects(),key=lambda o:np.abs(o.size-[.115,.031,.143]).sum())
            book=(o.center[:2],wrap(o.yaw),o.top)
        if book is None:   # in or on the caddy, but not yet counted: take it again
            P=cloud(app); d=P[:,:2]-slot; u=d@n; v=d@t
            m=(u>-.024)&(u<.06)&(abs(v)<.055)&(P[:,2]>rim-.055)&(P[:,2]<min(rim+.15,S.get_state().position[2]-.02))
            if m.sum()<25: break
            top=float(np.percentile(P[m,2],98)); m&=P[:,2]>top-.015
            uu=max(np.percentile(u[m],[2,98]).mean(),-.002)
            book=(slot+uu*n,syaw+(np.pi/2 if S.get_state().yaw>0 else -np.pi/2),top)
            q=down(book[1]).as_quat()
            S.move_to_pose([*book[0],max(top,rim)+.03],quaternion=q,tolerance=.004,opening=.045)
            S.move_to_pose([*book[0],max(top-.02,rim-.04)],quaternion=q,tolerance=.004)
            g=S.close_gripper(); z=S.get_state().position[2]; hang=float(np.clip(z-top+.139,.11,.14))
            if g.opening<.012:
                S.open_gripper(); S.move_linear([0,0,.14],speed=.3,tolerance=.02); continue
            S.move_linear([0,0,rim+.03+hang-z],speed=.25,tolerance=.01)
        else:
            print('book',book); hang=grab(app,book)
            if hang is None: continue
        if not insert(app,slot,syaw,rim,hang,book[1]): S.open_gripper()
