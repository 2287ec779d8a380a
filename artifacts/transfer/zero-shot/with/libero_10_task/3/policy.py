import dataclasses
import drawers
import numpy as np
from dimos_runtime import Dimos
from scipy.spatial.transform import Rotation as Rot

POSE_A = (0.8, 0.0, -1.5707963267948966, 0.09, 0.145, 0.014)
POSE_B = (1.12, 0.45, -0.35, 0.076, 0.192, 0.015)
UP = np.array([0.0, 0.0, 1.0])


def look(app): return cloud([app.Camera.capture(c) for c in ('agentview','robot0_eye_in_hand')])


def scene(P,top,low):
    o=np.array([top.center[0]-.005,top.center[1]-.206,top.center[2]-1.09]);gap=top.center[1]-low.center[1]
    q=P-o;q=q[(q[:,2]>.935)&(q[:,2]<.975)&(q[:,1]>.13)&(q[:,1]<.21)&(q[:,0]>.08)&(q[:,0]<.16)]
    if len(q)>30: o[0]+=np.clip(np.median(q[:,0])-.12,-.025,.025)
    return o,gap


def cork(P,C,zmin):
    k=(C[:,0]>90)&(C[:,2]<.6*C[:,0])&(C[:,1]<.85*C[:,0])&(C[:,1]>.5*C[:,0])&(P[:,2]>zmin)&(P[:,2]<1.11)&(P[:,1]>-.12)&(P[:,1]<.26)&(P[:,0]>-.35)&(P[:,0]<.2)
    q=P[k]
    if len(q)<4: return None
    m=np.median(q,0);q=P[np.linalg.norm(P-m,axis=1)<.016];q=q[q[:,2]>m[2]-.006]
    if len(q)<3: return None
    return np.array([*((q.min(0)+q.max(0))/2)[:2],q[:,2].max()])


def grab(app,k,R):
    s=app.skills;g=k-.023*UP;a=R.apply(UP);p,_=state(app)
    if p[2]<k[2]+.04: s.move_linear([0,0,k[2]+.06-p[2]],speed=.4,tolerance=.015)
    go(app,g-.07*a,R,.006,opening=.055);go(app,g,R,.003)
    w=s.close_gripper().opening;t,Rh=state(app);print('grip',w)
    if w>.006:
        s.move_linear([0,0,1.15-t[2]],speed=.3,tolerance=.012)
        if s.get_state().gripper_opening>.006: return Rh.inv().apply(UP),float(t[2]-(k[2]-.158))
    s.set_gripper_position(.06);go(app,[g[0]-.03,min(g[1],.06),1.17],R,.02)
    return None


def down(yaw,pitch): return Rot.from_euler('z',yaw)*Rot.from_euler('y',-pitch)*Rot.from_quat([1,0,0,0])


def lay(app,bh,sg,o,gap,pose):
    s=app.skills;stage=o+[-.08,.06,1.15]
    t,R=target(pose,bh,sg,o,gap)
    go(app,stage,R,.01)
    if s.get_state().gripper_opening<.004: return
    def seen():
        p,Rh=state(app);b0=Rh.apply(bh);b=fit_axis(*look(app),p,Rh,b0,sg,o[1]+.19)
        if b is None: return bh,0.
        return Rh.inv().apply(b),float(np.arccos(np.clip(b@b0,-1,1)))
    b2,e=seen();print('slip',e)
    if e>.05:
        bh=b2
        if e<.4:
            t,R=target(pose,bh,sg,o,gap);go(app,stage,R,.008);bh,e=seen()
        if e>=.2 and pose is POSE_B:
            # it pivots between the pads: tilt it in the plane of the fingers instead
            go(app,stage,down(0,0),.015);s.wait(.3);bh,e=seen();pose=POSE_A
            go(app,stage,target(pose,bh,sg,o,gap)[1],.012)
        t,R=target(pose,bh,sg,o,gap)
    off=-.028 if pose is POSE_B else -.01
    go(app,t+[-.003,off-.005,.07],R,.008)
    go(app,t+[0,off*.7,.02],R,.006)
    go(app,t,R,.0025)
    s.set_gripper_position(.04);s.wait(.4)
    s.move_linear(-R.apply(UP)*.05+[0,-.005,.015],speed=.2,tolerance=.01)
    go(app,o+[-.06,.04,1.15],down(.8 if pose is POSE_B else 0.,.2),.02)


def nudge(app,k,o,gap):
    s=app.skills;q=k-o;front=.245-gap
    if q[1]<front+.01 and -.085<q[0]<.105: d=np.array([0,1.,0]);n=front+.025-q[1]
    elif q[1]<front+.01:
        d=np.array([-np.sign(q[0])*.7,.7,0]);n=.045
    elif q[0]<0: d=np.array([1.,0,0]);n=-.085-q[0]
    else: d=np.array([-1.,0,0]);n=q[0]-.108
    R=down(np.pi/2,.35);a=k-d*.028;a[2]=max(o[2]+.997,k[2]-.008)
    go(app,a+[0,-.02,.07],R,.012,opening=0.);go(app,a,R,.004)
    s.move_linear(d*(.022+max(n,.01)),speed=.12,tolerance=.005)
    s.move_linear([0,-.04,.1],speed=.4,tolerance=.02)


def go(app,p,R,tol,**kw):
    r=app.skills.move_to_pose(np.asarray(p,float),quaternion=R.as_quat(),tolerance=tol,**kw)
    print(app.Robot.tick(),np.round(p,3),r.reached,round(r.position_error,4),r.why);return r


def state(app):
    st=app.skills.get_state();return np.array(st.position),Rot.from_quat(st.quaternion)


def cloud(frames):
    P=np.vstack([f.points().reshape(-1,3) for f in frames]);C=np.vstack([f.rgb.reshape(-1,3) for f in frames]).astype(float)
    k=np.isfinite(P).all(1);return P[k],C[k]


def target(pose,bh,sg,o,gap):
    th,ps,ro,x,y,dz=pose
    Rb=Rot.from_euler('z',ps)*Rot.from_euler('y',-th)*Rot.from_euler('z',ro)
    c=np.array([0,-1.,0]);c=c-bh*(c@bh);c/=np.linalg.norm(c)
    F=Rot.from_matrix(np.column_stack([np.cross(c,bh),c,bh]))
    base=o+[x,y-np.clip(gap-.143,-.01,.02)*.5,.924+.021*np.sin(th)+dz]
    return base+sg*Rb.apply(UP),Rb*F.inv()


def fit_axis(P,C,t,R,b0,sg,ymax):
    d=P-t;r=np.linalg.norm(d,axis=1)
    k=(C.max(1)<50)&(r>.06)&(r<sg+.01)&(d@R.apply(UP)>.015)&(P[:,2]>.992)&(P[:,1]<ymax)&(np.abs(d@R.apply([0,1,0]))<.04)
    d=d[k]
    if len(d)<40: return None
    d=d[::max(1,len(d)//400)];c=R.apply([0,1,0])
    def res(a):
        b=Rot.from_rotvec(c*a).apply(b0);h=d@b
        return np.linalg.norm(d-np.outer(h,b),axis=1)-np.interp(sg+h,[.058,.076,.092,.11],[.021,.017,.012,.0075])
    A=np.arange(-1.5,1.5,.02);e=[np.minimum(np.abs(res(a)),.008).mean() for a in A];i=int(np.argmin(e))
    if e[i]>.004: return None
    return Rot.from_rotvec(c*A[i]).apply(b0)


def policy(app: Dimos) -> None:
    s=app.skills;left=lambda:520-app.Robot.tick()
    top=drawers.drawer_handles(app)[0];low=drawers.open_drawer_handle(app)
    if low is None or not .11<top.center[1]-low.center[1]<.18:
        low=dataclasses.replace(top,center=top.center+[0,-.148,-.142])
    P,C=look(app);o,gap=scene(P,top,low);k=cork(P,C,o[2]+1.03)
    if k is None:
        b=min(s.find_objects(),key=lambda b:np.abs(b.size-[.043,.04,.158]).sum());k=np.array([*b.center[:2],b.top])
    print(o,gap,k)
    for i in range(4):
        if left()<170: break
        try:
            inside=lambda p:-.1<p[0]-o[0]<.125 and p[1]-o[1]>.235-gap
            if k is not None and k[2]>o[2]+1.045:
                A=inside(k)
                h=grab(app,k,down(-np.pi/2,0) if A else down(0,-.4))
                if h: lay(app,*h,o,gap,POSE_A if A else POSE_B)
            elif k is not None: nudge(app,k,o,gap)
            else:
                lying=[b for b in s.find_objects() if max(b.color)<60 and .11<b.size[0]<.18 and b.size[1]<.06 and b.size[2]<.06 and not inside(b.center) and b.center[1]<o[1]+.22]
                if not lying: break
                if s.pick(lying[0]).holding: print(s.place(o+[.011,.14,.926],yaw=0.))
                else: s.open_gripper()
                s.move_linear([0,-.03,.08],speed=.4,tolerance=.02)
            k=cork(*look(app),o[2]+.978);print('cork',k)
        except Exception as e:
            print('error',repr(e));break
    rest=drawers.close_low_drawer(app,low,top,shift=.015);print('rest',rest)
    home=np.array([low.center[0],top.center[1],low.center[2]+.003]);R=down(np.pi/2,.85)
    while left()>45:
        t0=left()
        k=cork(*look(app),o[2]+.978)
        if k is not None and rest and rest>.04 and k[2]<o[2]+1.04 and left()>110: nudge(app,k,o,rest)
        a=home-[0,(rest or 0)+.04,0]
        go(app,a+[0,-.02,.15],R,.02,opening=0.);go(app,a,R,.006)
        s.move_linear(home+[0,.01,0]-state(app)[0],speed=.15)
        for _ in range(min(8,max(0,left()-1))): app.Robot.step([0,.8,0,0,0,0,1])
        rest=max(0.,float(home[1]-state(app)[0][1]-.016))
        if left()<45: break
        s.move_linear([0,-.07,.05],speed=.3,tolerance=.02);s.move_linear([0,-.02,.1],speed=.4,tolerance=.02)
        if left()==t0: break
