import numpy as np
from bowls import palm_clearance
from bowls import rim_grasp
from dimos_runtime import Dimos
from mugs import rim_circle
from objects import pick_retry
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation as Rot

MH = 0.104
CAMS = ('agentview', 'robot0_eye_in_hand')
PROF = np.array([
    [0.0, 0.0],
    [0.031, 0.0],
    [0.039, 0.012],
    [0.0495, 0.094],
    [0.052, 0.103],
    [0.047, 0.103],
    [0.043, 0.092],
    [0.034, 0.018],
    [0.028, 0.007],
    [0.0, 0.007],
])


def look(app): return [app.Camera.capture(c) for c in CAMS]


def find_slot(fr,objs,places):
    """(point on the back wall's inner face mid-slot, yaw of forward, divider z, wall z)"""
    cad=max(objs,key=lambda o:o.size[0]); P=cloud(fr[:1])
    yaw=(cad.yaw%np.pi)-np.pi/2
    if abs(yaw)>.6: yaw=0.
    f=np.array([np.cos(yaw),np.sin(yaw)]); l=np.array([-f[1],f[0]])
    c=cad.center[:2]-.035*f; wz=cad.top
    if not (abs(cad.size[0]-.439)<.02 and abs(cad.size[1]-.149)<.02):
        n=[p for p in places if p.kind=='cavity' and abs(p.size[0]-.13)<.025 and abs(p.size[1]-.055)<.018]
        if n:
            p=min(n,key=lambda p:p.center[0]); c=p.center[:2]
            yaw=(p.yaw%np.pi)-np.pi/2; f=np.array([np.cos(yaw),np.sin(yaw)]); l=np.array([-f[1],f[0]])
            if len(n)==1 and p.center[2]<.92: c=c-.065*f
    if abs(wz-1.057)>.015: wz=1.057
    u=(P[:,:2]-c)@f; v=(P[:,:2]-c)@l
    m=(abs(v)<.04)&(u<-.01)&(u>-.055)&(P[:,2]<wz-.01)&(P[:,2]>wz-.07)
    w=np.median(u[m]) if m.sum()>20 else -.031
    return c+w*f,yaw,wz-.068,wz


def hand(app):
    r=app.Robot.sense(); return np.array(r['eef_position']),Rot.from_quat(r['eef_quaternion'])


def cloud(fr):
    P=np.concatenate([f.points().reshape(-1,3) for f in fr]); return P[np.isfinite(P).all(1)]


def mug_pose(fr,objs,places):
    P=cloud(fr); o=find_mug(objs)
    if o is not None:
        c,r=rim_circle(fr,o); top=o.top
        if not .04<r<.056: c=np.array(o.center[:2] if o.body is None else o.body)
    else:
        cv=[p for p in places if p.kind=='cavity' and np.abs(p.size-[.086,.083,.099]).max()<.02]
        if not cv: return None
        c=cv[0].center[:2]; top=cv[0].center[2]+cv[0].size[2]
    d=P[:,:2]-c; r=np.hypot(*d.T)
    h=d[(r>.06)&(r<.088)&(P[:,2]>top-.04)&(P[:,2]<top-.01)]
    a=-np.pi/2
    if len(h)>5:
        m=np.median(h,0); a=np.arctan2(m[1],m[0])
    return np.r_[c,top-MH],a,o


def choose_grasps(P,b,a):
    P=P[(P[:,2]<1.09)&(P[:,2]>b[2]+.05)&(np.linalg.norm(P[:,:2]-b[:2],axis=1)>.06)]
    out=[]
    for k in (0,-.25,.25,-.5,.5,-.75,.75,-1.,1.,-1.3,1.3):
        t=a+np.pi+k; g=rim_grasp(b[:2],.0515,b[2]+MH,[np.cos(t),np.sin(t)],depth=.0195,inset=.006,opening=.05)
        out.append((abs(k)+100*max(0,.012-palm_clearance(P,g))+(.01 if k>0 else 0),g))
    return [g for _,g in sorted(out,key=lambda x:x[0])]


def held(app): return .0025<float(app.Robot.sense()['gripper_opening'][0])<.035


def fit_mug(P,b,R):
    """Refine base centre b and rotation R (mug x = handle) on points P."""
    L=R.inv().apply(P-b)
    P=P[(np.hypot(L[:,0],L[:,1])<.09)&(L[:,2]>-.025)&(L[:,2]<MH+.02)]
    if len(P)<150: return b,R,0.
    P=P[np.random.default_rng(0).permutation(len(P))[:1200]]
    top=b+R.apply([0,0,.085])
    def pose(x):
        Q=R*Rot.from_rotvec([x[3]*.1,x[4]*.1,0]); return top+x[:3]*.01-Q.apply([0,0,.085]),Q
    def res(x):
        c,Q=pose(x); return np.r_[prof_dist(Q.inv().apply(P-c))*1000,x*1.0]
    x=np.full(5,.01)
    for sc in (6.,1.5): x=least_squares(res,x,loss='cauchy',f_scale=sc,max_nfev=30).x
    return (*pose(x),float((res(x)[:-5]<3).mean()))


def servo(app,p,R,n,lim=.35,grip=1.,down=.25):
    for _ in range(n):
        if app.Robot.tick()>=518: return
        q,Q=hand(app); e=p-q; w=(R*Q.inv()).as_rotvec()
        if np.linalg.norm(e)<.001 and np.linalg.norm(w)<.015: return
        a=np.clip(e/.05*2,-lim,lim); a[2]=max(a[2],-down)
        app.Robot.step(np.r_[a,np.clip(w/.5*1.5,-.3,.3),grip])


def seat(app,slot,rel,turn,v):
    s=app.skills; _,_,dz,wz=slot; rel0=rel
    p,H=hand(app)
    s.move_to_pose([p[0],p[1],max(p[2],wz+.07 if p[0]>-.2 else wz+.125)],tolerance=.02)
    p,H=goal(slot,rel,rel0,.17,v,wz+.04,.1,turn)
    s.move_to_pose(p,quaternion=H.as_quat(),tolerance=.012)
    if not held(app): return False
    rel=in_hand(app,rel,wz+.005)
    p,H=goal(slot,rel,rel0,.05,v,wz+.022,.2,turn)
    s.move_to_pose(p,quaternion=H.as_quat(),tolerance=.004)
    if not held(app): return False
    rel=in_hand(app,rel,wz+.005)
    servo(app,*goal(slot,rel,rel0,.045,v,wz+.01,.2,turn),8)
    servo(app,*goal(slot,rel,rel0,.044,v,dz+.012,.2,turn),24,down=.4)
    for u,dv,z,t,n in ((.036,0,-.004,.2,14),(.033,-.006,-.008,.35,12),(.028,0,-.01,.6,18),(.036,0,-.004,.2,16),(.042,0,-.008,0.,14)):
        servo(app,*goal(slot,rel,rel0,u,v+dv,dz+z,t,turn),n)
        if not held(app): break
    s.set_gripper_position(.035); s.wait(.4)
    s.move_linear([0,0,.07],speed=.2,tolerance=.015); s.wait(.3)
    return True


def find_mug(objs):
    c=[o for o in objs if .075<o.size[1] and o.size[0]<.19 and .07<o.size[2]<.16 and sum(o.color)>130]
    return min(c,key=lambda o:np.abs(o.size-[.137,.103,.11]).sum()) if c else None


def prof_dist(L):
    q=np.c_[np.hypot(L[:,0],L[:,1]),L[:,2]][:,None]-PROF[None,:-1]; e=np.diff(PROF,axis=0)
    t=np.clip((q*e).sum(2)/(e*e).sum(1),0,1)
    return np.linalg.norm(q-t[...,None]*e,axis=2).min(1)


def goal(slot,rel,rel0,u,v,z,tilt,turn):
    """Hand pose that puts the mug's base u before the back wall, v along it, at height z."""
    w,yaw,_,_=slot; Y=Rot.from_euler('z',yaw)
    M=Y*Rot.from_euler('y',tilt)*Rot.from_euler('z',-np.pi/2+turn)
    H0=M*rel0[1].inv(); d=(M*rel[1].inv()*H0.inv()).as_rotvec(); n=np.linalg.norm(d)
    H=Rot.from_rotvec(d*min(1,.3/max(n,1e-9)))*H0
    return np.r_[w,z]+Y.apply([u,v,0])-H.apply(rel[0]),H


def in_hand(app,rel,zmin):
    try:
        p,H=hand(app); P=cloud(look(app)); P=P[(P[:,2]>zmin)&(np.linalg.norm(P-p,axis=1)<.2)]
        L=H.inv().apply(P-p)
        bad=((L[:,2]<-.026)&(abs(L[:,0])<.04))|(L[:,2]<-.045)|((abs(L[:,0])<.015)&(abs(L[:,1])<.036)&(L[:,2]<.014))
        b0,R0=p+H.apply(rel[0]),H*rel[1]
        b,R,q=fit_mug(P[~bad],b0,R0)
        print('in hand',b-b0,(R*R0.inv()).as_rotvec(),q)
        if q>.55 and np.linalg.norm(b-b0)<.07: return H.inv().apply(b-p),H.inv()*R
    except (ValueError,np.linalg.LinAlgError) as e: print(e)
    return rel


def policy(app: Dimos) -> None:
    s=app.skills
    fr=look(app); objs=s.find_objects(); places=s.find_places()
    slot=find_slot(fr,objs,places); print('slot',slot)
    seated=0; miss=0
    for i in range(6):
        if app.Robot.tick()>430: break
        if i:
            p,_=hand(app)
            s.move_to_pose([p[0],p[1],max(p[2],1.17)],tolerance=.02,opening=.07)
            s.move_to_pose([-.26,0,1.22],yaw=0.,tolerance=.02)
            fr=look(app); objs=s.find_objects(); places=s.find_places()
        P=cloud(fr); m=mug_pose(fr,objs,places)
        if m is not None and m[0][2]<.92:
            b,a,o=m; R=Rot.from_euler('z',a)
            gs=choose_grasps(P,b,a); g=gs[min(miss,len(gs)-1)]
            if miss>=2 and o is not None: r=pick_retry(app,o,tries=1)
            else: r=s.pick(o if o is not None else g.position,grasp=g)
            print(r)
            if not (r.holding or held(app)):
                miss+=1; s.open_gripper(); continue
            gp,G=np.array(r.grasp.position),Rot.from_quat(r.grasp.quaternion)
            H=hand(app)[1]
            if (H.inv()*G).magnitude()>2: G=G*Rot.from_euler('z',np.pi)
        else:
            # it lies on the caddy: fit it there and take its rim again
            Y=Rot.from_euler('z',slot[1]); Q=P[(P[:,2]>slot[3]+.004)&(P[:,2]<slot[3]+.08)]
            b,R,q=fit_mug(Q,np.r_[slot[0],slot[2]]+Y.apply([.048,.012,0]),Y*Rot.from_euler('z',-np.pi/2+.2))
            print('on caddy',b,q)
            if q<.5 or R.apply([0,0,1])[2]<.75: break
            gp=b+R.apply([-.046,0,MH-.018]); G=R*Rot.from_euler('z',np.pi/2)*Rot.from_euler('x',np.pi)
            s.move_to_pose(gp+R.apply([0,0,.06]),quaternion=G.as_quat(),tolerance=.006,opening=.035)
            servo(app,gp,G,20,grip=0.,down=.5); s.close_gripper()
            if not held(app): s.open_gripper(); continue
            gp,G=hand(app)
        rel=(G.inv().apply(b-gp),G.inv()*R)
        turn,v=((.22,.012),(.8,.002),(-.2,.014))[seated%3]
        if seat(app,slot,rel,turn,v): seated+=1
