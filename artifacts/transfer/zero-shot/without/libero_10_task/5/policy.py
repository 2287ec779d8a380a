import numpy as np
from dimos_runtime import Dimos
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation as Rot

CAMS = ('agentview', 'robot0_eye_in_hand')
CUP_APP = [
    0.137, 0.103, 0.11, 0.0, 0.167, 0.228, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.018,
    0.372, 0.201, 0.013,
]
PROF = np.array([
    [0.0, 0.0135],
    [0.025, 0.0125],
    [0.031, 0.016],
    [0.035, 0.024],
    [0.039, 0.055],
    [0.042, 0.085],
    [0.046, 0.105],
    [0.049, 0.1095],
    [0.0513, 0.107],
    [0.0475, 0.08],
    [0.0395, 0.022],
    [0.037, 0.002],
    [0.0, 0.002],
])


def find_caddy(objs,places):
    cad=max(objs,key=lambda o:o.size[0]*o.size[1]*(1 if .3<o.size[0]<.6 else .05))
    a=wrap(2*(cad.yaw-np.pi/2))/2
    if abs(a)>.6:a=0.
    u=np.array([np.cos(a),np.sin(a)])
    mid=cad.center[:2]-.037*u
    cs=[p for p in places if p.kind=='cavity' and .04<p.size[1]<.075 and .11<p.size[0]<.15 and np.linalg.norm(p.center[:2]-mid)<.03]
    if cs: mid=min(cs,key=lambda p:np.linalg.norm(p.center[:2]-mid)).center[:2]
    return np.array(mid),a,cad.top


def rz(a): return Rot.from_rotvec([0,0,a])


def fit_cup(frames,c,R,hand=None,keep=None):
    """Refine the cup's base centre c and orientation R (x: handle, z: axis)."""
    Ps=[];Vs=[]
    for f in frames:
        P=f.points().reshape(-1,3);P=P[np.isfinite(P).all(1)]
        L=R.inv().apply(P-c)
        m=(np.hypot(L[:,0],L[:,1])<.075)&(L[:,2]>-.015)&(L[:,2]<.125)
        if hand is not None:
            H=hand[1].inv().apply(P-hand[0])
            m&=(H[:,2]>-.028)&~((abs(H[:,0])<.014)&(abs(H[:,1])<.035)&(H[:,2]<.013))
        if keep is not None: m&=keep(P)
        P=P[m];P=P[::max(1,len(P)//500)]
        V=f.pose[:3,3]-P;Ps.append(P);Vs.append(V/np.linalg.norm(V,axis=1)[:,None])
    P=np.concatenate(Ps);V=np.concatenate(Vs)
    if len(P)<80: return c,R,0.
    def un(x):
        R2=R*Rot.from_rotvec([x[3]*10,x[4]*10,0])
        return c+R.apply([0,0,.07])+x[:3]-R2.apply([0,0,.07]),R2
    def res(x):
        c2,R2=un(x);return prof_dist(P,V,c2,R2.apply([0,0,1]))
    x=np.full(5,1e-4)
    for s in (.008,.002):
        x=least_squares(lambda y:res(y-1),x+1,loss='cauchy',f_scale=s,x_scale=.01,diff_step=1e-4,max_nfev=30).x-1
    c2,R2=un(x)
    return c2,R2,float((res(x)<.003).mean())


def find_cup(cands):
    good=[o for o in cands if o.size[0]<.2 and o.size[1]>.07]
    return (good or cands)[0]


def cup_pose(o,frames):
    b=o.body if o.body is not None else o.center[:2]
    c=np.array([b[0],b[1],o.top-.11]);ha=-np.pi/2
    c2,R2,q=fit_cup(frames,c,rz(ha))
    if q>.5 and R2.apply([0,0,1])[2]>.98:c=c2
    P=np.concatenate([f.points().reshape(-1,3) for f in frames]);P=P[np.isfinite(P).all(1)]-c
    r=np.hypot(P[:,0],P[:,1]);m=(r>.058)&(r<.088)&(P[:,2]>.03)&(P[:,2]<.1)
    if m.sum()>8: ha=float(np.arctan2(np.median(P[m,1]),np.median(P[m,0])))
    return c,ha


def choose_grasp(gs,c,ha,a,skip=0):
    out=[]
    for g in gs:
        if g.part!='rim':continue
        ang=np.arctan2(g.position[1]-c[1],g.position[0]-c[0])
        X=Rot.from_quat(g.quaternion).apply([1,0,0]);yaw=np.arctan2(X[1],X[0])
        end=yaw+wrap(a-.87-ha)
        out.append((abs(wrap(ang-(ha+np.pi-.22)))+3*(not g.clear)+2*max(0,abs(end)-1.5),len(out),g))
    out.sort(key=lambda t:t[:2])
    return out[min(skip,len(out)-1)][2] if out else None


def wrap(a): return (a+np.pi)%(2*np.pi)-np.pi


def prof_dist(P,V,c,ax):
    d=P-c;h=d@ax;rv=d-h[:,None]*ax;r=np.linalg.norm(rv,axis=1)+1e-9
    q=np.stack([r,h],1)[:,None,:]-PROF[None,:-1];S=np.diff(PROF,axis=0)
    t=np.clip((q*S).sum(2)/(S*S).sum(1),0,1)
    D=np.linalg.norm(q-t[...,None]*S,axis=2)
    N=np.stack([-S[:,1],S[:,0]],1);N/=np.linalg.norm(N,axis=1)[:,None]
    v=np.stack([(V*rv).sum(1)/r,V@ax],1)
    return (D+.02*((v@N.T)<-.15)).min(1)


def policy(app: Dimos) -> None:
    S=app.skills;Rb=app.Robot
    def left(): return 520-Rb.tick()
    def look(): return [app.Camera.capture(k) for k in CAMS]
    def hand():
        s=Rb.sense();return np.array(s['eef_position'],float),Rot.from_quat(s['eef_quaternion'])
    def servo(p,R,n,grip=1,cap=.6,tol=.004,gain=1.5):
        for i in range(n):
            if left()<2:return
            hp,hR=hand();e=p-hp;w=(R*hR.inv()).as_rotvec()
            if np.linalg.norm(e)<tol and np.linalg.norm(w)<max(.02,tol*8):return
            v=e/.05*gain;v*=min(1,min(cap,.25+.15*i)/(np.linalg.norm(v)+1e-9))
            w=w/.5*1.5;w*=min(1,.3/(np.linalg.norm(w)+1e-9))
            Rb.step(np.r_[v,w,grip])
    def held(): return float(np.ravel(Rb.sense()['gripper_opening'])[0])>.0018 or S.get_state().holding
    mid,a,top=find_caddy(S.find_objects(),S.find_places())
    div=top-.068;A=rz(a)
    def W(x,y,z):  # x from the back wall, y from the middle, z from the divider's top
        return np.array([mid[0],mid[1],div])+A.apply([x-.030,y,z])
    def off_caddy(P):
        L=A.inv().apply(P-W(0,0,0))
        return (L[:,2]>.072)|(L[:,0]>.15)|((L[:,2]>.004)&(L[:,0]>.004)&(abs(L[:,1])<.06))
    DOWN=Rot.from_quat([1,0,0,0])
    st={}
    def refit():
        hp,hR=hand();c=hp+hR.apply(st['c']);R=hR*st['R']
        try:c2,R2,q=fit_cup(look(),c,R,(hp,hR),off_caddy)
        except Exception as e:
            print('fit',e);return 1.
        print(Rb.tick(),'fit',A.inv().apply(c2-W(0,0,0)),R2.apply([0,0,1]),q)
        if q>.48 and np.linalg.norm(c2-c)<.05 and (R2*R.inv()).magnitude()<.6:
            st['c']=hR.inv().apply(c2-hp);st['R']=hR.inv()*R2
        return q
    def goal(x,y,z,h=-.87,lean=0.):
        R=A*Rot.from_rotvec([0,lean,0])*rz(h)*st['R'].inv()
        return W(x,y,z)-R.apply(st['c']),R
    def attempt(k):
        fr=look();o=find_cup(S.find_like(CUP_APP));c,ha=cup_pose(o,fr)
        g=choose_grasp(S.propose_grasps(o),c,ha,a,k%2)
        print('cup',c,ha,g)
        r=S.pick(o,grasp=g) if g is not None else S.pick(o)
        print(r)
        hp,hR=hand()
        if not r.holding and not held():
            S.open_gripper();servo(hp+[0,0,.1],hR,20,-1,1,.02);return False
        gR=Rot.from_quat(r.grasp.quaternion)
        st['c']=gR.inv().apply(c-r.grasp.position);st['R']=gR.inv()*rz(ha)
        servo(np.array([hp[0],hp[1],top+.11]),hR,35,cap=.7,tol=.025)
        q=refit()
        if q<.25 and not held():
            S.open_gripper();return False
        p,R=goal(.056,.007,.1)
        servo(p,R,75,cap=.7,tol=.008)
        q=refit()
        if q<.25 and not held():
            S.open_gripper();return False
        servo(*goal(.054,.007,.075),15,tol=.003)
        refit()
        servo(*goal(.052,.008,.015),25,cap=.45,tol=.004)
        refit()
        servo(*goal(.042,.008,-.008),18,cap=.4,tol=0)
        refit()
        servo(*goal(.036,.008,-.014),10,cap=.5,tol=0)
        # lean forward, so that the base slides further back
        refit()
        servo(*goal(.032,.010,-.004,-1.05,.13),18,cap=.5,tol=0)
        refit()
        servo(*goal(.030,.012,-.018,-1.2,.06),14,cap=.7,tol=0)
        refit()
        servo(*goal(.043,.009,-.003,-.95,0),16,cap=.4,tol=0)
        S.set_gripper_position(.045)
        S.wait(.4)
        hp,hR=hand();st['end']=(hp+hR.apply(st['c']),hR*st['R'])
        servo(hp+[0,0,.08],hR,18,0,.6,.012)
        return True
    for k in range(4):
        if left()<130:break
        try:ok=attempt(k)
        except Exception as e:
            print('attempt failed',repr(e));ok=False
        if ok:
            c,R,q=fit_cup(look(),*st['end'],hand(),off_caddy)
            print('released',A.inv().apply(c-W(0,0,0)),q)
            if q>.35:
                # seat it: closed fingers inside the cup, palm on the rim
                t=c+R.apply([0,0,.11]);Rd=A*DOWN
                servo(t+[0,0,.04],Rd,18,1,.6,.004)
                servo(t+[0,0,-.035],Rd,20,1,.5,0)
                for dx,dy,dz,yw in((-.02,0,-.06,0),(-.02,.01,-.08,.25),(0,-.01,-.08,-.25),(-.035,0,-.07,0),(.015,0,-.08,0),(-.01,0,-.06,0)):
                    if left()<40:break
                    servo(t+A.apply([dx,dy,dz]),rz(yw)*Rd,13,1,1,0)
                hp,hR=hand();servo(hp+[0,0,.11],hR,20,1,.7,.015)
                return
        if left()<130:break
        hp,hR=hand()
        servo(np.array([hp[0],hp[1],max(hp[2],1.19)]),hR,15,-1,1,.02)
        servo(np.array([-.27,0,1.22]),DOWN,35,-1,1,.025)
