import numpy as np
from dimos_runtime import Dimos
from pathlib import Path
from scipy.optimize import least_squares
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation as Rot

HT = {'white': 0.11269999999999997, 'yellow': 0.10510000000000003}
Z0 = 0.437
APP = {'white': [
    0.131, 0.099, 0.125, 0.003, 0.004, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.036,
    0.561, 0.375, 0.021,
], 'yellow': [
    0.138, 0.103, 0.104, 0.002, 0.153, 0.241, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.023,
    0.345, 0.217, 0.02,
]}
RR = {'white': 0.046, 'yellow': 0.0475}
PROF = {'white': np.load(Path(__file__).with_name("prof.npy")), 'yellow': np.load(Path(__file__).with_name("prof_2.npy"))}
NRM = {'white': np.load(Path(__file__).with_name("nrm.npy")), 'yellow': np.load(Path(__file__).with_name("nrm_2.npy"))}


def look(app): return cloud([app.Camera.capture(k) for k in('agentview','robot0_eye_in_hand')])


def find_mugs(P,C):
    Q=P[(P[:,2]>0.526)&(P[:,2]<0.546),:2];out=[]
    for i in range(3):
        c,n=hough(Q,0.045,0.0045)
        if n<25: break
        Q=Q[np.linalg.norm(Q-c,axis=1)>0.056]
        m=(np.linalg.norm(P[:,:2]-c,axis=1)<0.054)&(P[:,2]>0.465)&(P[:,2]<0.59);k=C[m]
        y=np.mean((k[:,1]>1.35*k[:,2])&(k[:,0]<1.35*k[:,1])&(k[:,1]>30))
        out.append(dict(c=c,n=n,red=isred(k).mean(),yel=y,top=np.percentile(P[m,2],99)))
    res={}
    out=[d for d in out if d['red']<0.08 and d['top']<0.568]
    ys=[d for d in out if d['yel']>0.04]
    if ys: res['yellow']=max(ys,key=lambda d:d['n'])
    ws=[d for d in out if d['yel']<=0.04]
    if ws: res['white']=max(ws,key=lambda d:d['n'])
    if len(ws)==2 and not ys:
        ws.sort(key=lambda d:d['top']);res={'yellow':ws[0],'white':ws[1]}
    return res


def find_plate(P,side,mugs,near=None):
    m=(P[:,2]>0.4515)&(P[:,2]<0.459)&(P[:,1]*side>0.03)
    for c in mugs: m&=np.linalg.norm(P[:,:2]-c,axis=1)>0.048
    if near is not None: m&=np.linalg.norm(P[:,:2]-near,axis=1)<0.1
    Q=P[m,:2];c,n=hough(Q,0.065,0.004)
    if n<25: return None
    Q=thin(Q[abs(np.linalg.norm(Q-c,axis=1)-0.065)<0.008],0.002)
    return least_squares(lambda c:np.linalg.norm(Q-c,axis=1)-0.0645,c,loss='soft_l1',f_scale=0.002).x


def locate(P,C,name,hint=None):
    c=[]
    d=find_mugs(P,C).get(name)
    if d is not None: c.append(d['c'])
    if hint is not None: c.append(hint)
    for k in c:
        b,a,q,n=fit(P[(P[:,2]<0.58)&(P[:,2]>0.459)],name,np.r_[k,Z0+0.002])
        print('locate',name,b,a,q,n)
        if q>0.6 and n>100 and a[2]>0.93 and abs(b[2]-Z0)<0.025: return b,a
    if d is not None: return np.r_[d['c'],Z0],np.array([0,0,1.])
    return None,None


def by_skills(app,name,plate):
    S=app.skills;o=S.find_like(APP[name])
    if o and o[0].confidence>0.3:
        if S.pick(o[0]).holding: S.place(plate)
        else: S.open_gripper()
    rise(app,0.65)


def handle_dir(P,C,c,default):
    d=P[:,:2]-c;r=np.linalg.norm(d,axis=1)
    m=(r>0.056)&(r<0.075)&(P[:,2]>0.475)&(P[:,2]<0.54)&~isred(C)
    if m.sum()<8: return np.array(default,float)
    u=d[m]/r[m,None];u=u[::max(1,len(u)//400)]
    s=(u@u.T)>0.96;v=u[s[s.sum(1).argmax()]].mean(0)
    return v/np.linalg.norm(v)


def transfer(app,name,base,hd,P,plate,attempt):
    S=app.skills;g,yaw,cl=choose_grasp(P,name,base,hd,attempt%3)
    print('grasp',name,g,yaw,cl,app.Robot.tick())
    s=S.get_state()
    if np.linalg.norm(s.position[:2]-g[:2])>0.09: rise(app,0.635)
    S.move_to_pose(np.r_[g[:2],0.615],yaw=yaw,pitch=0.,tolerance=0.01,opening=0.06)
    r=S.move_to_pose(g,yaw=yaw,pitch=0.,tolerance=0.003)
    print(r)
    if r.position[2]>g[2]+0.014:
        rise(app,0.63);return False
    print(S.close_gripper())
    s=S.get_state();R=Rot.from_quat(s.quaternion)
    b=base.copy();b[:2]+=s.position[:2]-g[:2]
    rel=(R.inv().apply(b-s.position),R.inv().apply([0,0,1.]))
    def lost(): return S.get_state().gripper_opening<0.0017
    def abort():
        S.set_gripper_position(0.06);rise(app,0.65);return False
    S.move_linear([0,0,0.04],speed=0.15,tolerance=0.015)
    # carry height: above what lies along the way
    aim=plate-hd*(0.007 if name=='yellow' else 0.005)
    v=aim-base[:2];d=P[:,:2]-base[:2];t=np.clip(d@v/max(v@v,1e-6),0,1)
    m=(np.linalg.norm(d-t[:,None]*v,axis=1)<0.11)&(np.linalg.norm(d,axis=1)>0.058)&(P[:,2]<0.59)
    m&=~((d@hd>0)&(d@hd<0.097)&(abs(d@np.array([-hd[1],hd[0]]))<0.02))
    ob=max(0.47,np.sort(P[m,2])[-3]) if m.sum()>3 else 0.47
    zc=s.position[2]+ob+0.035-base[2]
    S.move_to_pose(np.r_[s.position[:2],zc],quaternion=s.quaternion,tolerance=0.012)
    rel,ok=in_hand(app,name,rel)
    s2=S.get_state()
    if ok and (s2.position+Rot.from_quat(s2.quaternion).apply(rel[0]))[2]<base[2]+0.012: return abort()
    if not ok:
        P2,_=look(app);b2,a2,q,n=fit(P2[P2[:,2]<0.56],name,base)
        if lost() or (q>0.6 and n>200 and abs(b2[2]-base[2])<0.012): return abort()
    def upright(R,rel):
        a=R.apply(rel[1]);w=np.cross(a,[0,0,1.]);n=np.linalg.norm(w)
        if n<0.04: return R
        return Rot.from_rotvec(w/n*min(np.arcsin(n),0.3))*R
    R=upright(down(yaw),(None,rel[1]))
    hp=aim-R.apply(rel[0])[:2];L=(np.c_[P[:,:2]-hp,np.zeros(len(P))])@down(yaw).as_matrix()
    if ((abs(L[:,0])<0.037)&(abs(L[:,1])<0.115)&(P[:,2]>0.535)&(P[:,2]<0.59)&(np.linalg.norm(d,axis=1)>0.058)).sum()>3: R=down(yaw)
    def goal(rel,z):
        a=R.apply(rel[1]);return np.r_[aim,z+0.032*np.hypot(a[0],a[1])]-R.apply(rel[0])
    p=goal(rel,0.444);p[2]=zc
    print(S.move_to_pose(p,quaternion=R.as_quat(),tolerance=0.015))
    rel,ok=in_hand(app,name,rel)
    if not ok and lost(): return abort()
    print(S.move_to_pose(goal(rel,0.472),quaternion=R.as_quat(),tolerance=0.006))
    rel,ok=in_hand(app,name,rel)
    p=goal(rel,0.441);s=S.get_state()
    if np.linalg.norm(p[:2]-s.position[:2])>0.008:
        S.move_to_pose(np.r_[p[:2],s.position[2]],quaternion=R.as_quat(),tolerance=0.004);s=S.get_state()
    print(S.move_linear(p-s.position,speed=0.1,tolerance=0.004))
    S.set_gripper_position(0.055)
    S.move_linear([0,0,0.05],speed=0.2,tolerance=0.015)
    rise(app,0.64)
    return True


def rise(app,z,tol=0.02):
    s=app.skills.get_state()
    if s.position[2]<z-tol: app.skills.move_to_pose(np.r_[s.position[:2],z],tolerance=tol)


def cloud(fr):
    P=np.concatenate([f.points().reshape(-1,3) for f in fr]);C=np.concatenate([f.rgb.reshape(-1,3) for f in fr]).astype(float)
    m=np.isfinite(P).all(1);P=P[m];C=C[m]
    m=(P[:,2]>0.432)&(P[:,0]>-0.36)&(P[:,0]<0.35)&(abs(P[:,1])<0.5)
    return P[m],C[m]


def hough(Q,R,tol):
    Q=thin(Q,0.003)
    if len(Q)<8: return None,0
    a=np.linspace(0,2*np.pi,48,endpoint=False)
    c=thin((Q[:,None]+R*np.c_[np.cos(a),np.sin(a)]).reshape(-1,2),0.003)
    t=cKDTree(Q)
    n=t.query_ball_point(c,R+tol,return_length=True)-t.query_ball_point(c,R-tol,return_length=True)
    return c[n.argmax()],int(n.max())


def isred(C): return (C[:,0]>1.6*C[:,1])&(C[:,0]>30)


def thin(P,v):
    if len(P)==0: return P
    return P[np.unique(np.floor(P/v).astype(int),axis=0,return_index=True)[1]]


def fit(P,name,base,ax=(0,0,1.)):
    P=P[np.linalg.norm(P-base,axis=1)<0.2]
    r=fit1(P,name,base,ax);h=HT[name]
    if 0.4<r[2]<0.94:
        b,a=r[:2]
        for v in([1,0,0],[-1,0,0],[0,1,0],[0,-1,0]):
            b2=b+0.009*np.array(v);a2=b+a*h+0.002*np.array(v)-b2
            c=fit1(P,name,b2,a2/np.linalg.norm(a2),2)
            if c[2]*c[3]>r[2]*r[3]: r=c
            if r[2]>0.94: break
    return r


def choose_grasp(P,name,base,hd,skip=0):
    top=base[2]+HT[name];c=base[:2];r=np.linalg.norm(P[:,:2]-c,axis=1)
    O=P[(r>0.056)&(r<0.2)&(P[:,2]>top-0.008)&(P[:,2]<0.61)];best=[]
    for da in np.radians([0,12,-12,25,-25,40,-40,55,-55,75,-75,100,-100]):
        a=np.arctan2(-hd[1],-hd[0])+da;u=np.array([np.cos(a),np.sin(a)]);g=c+RR[name]*u
        yaw=a%np.pi-np.pi/2;cl=0.02
        if len(O):
            d=O[:,:2]-g;e=np.c_[abs(d@u)-0.104,abs(d@np.array([-u[1],u[0]]))-0.032]
            e=np.sort(np.linalg.norm(np.maximum(e,0),axis=1));cl=min(cl,e[min(2,len(e)-1)])
        best.append((abs(da)+0.3*abs(yaw)+(0.02-cl)*60+(1 if cl<0.003 else 0),np.r_[g,top-0.021],yaw,cl))
    best.sort(key=lambda b:b[0]);return best[skip][1:]


def in_hand(app,name,rel):
    s=app.skills.get_state();R=Rot.from_quat(s.quaternion)
    b=s.position+R.apply(rel[0]);a=R.apply(rel[1])
    P,C=look(app);P=nohand(P,s.position,s.quaternion);P=P[P[:,2]>0.46]
    b2,a2,q,n=fit(P,name,b,a)
    if q<0.65 and n>=60:
        piv=s.position
        for v in([.4,0,0],[-.4,0,0],[0,.4,0],[0,-.4,0]):
            T=Rot.from_rotvec(v);r=fit1(P,name,piv+T.apply(b-piv),T.apply(a))
            if r[2]*r[3]>q*n: b2,a2,q,n=r
    ok=q>0.55 and n>120 and np.linalg.norm(b2-b)<0.08 and a2[2]>0.6
    print('in hand',name,app.Robot.tick(),b,b2,a2,q,n,ok,s.gripper_opening)
    if ok: rel=(R.inv().apply(b2-s.position),R.inv().apply(a2))
    return rel,ok


def down(yaw): return Rot.from_euler('z',yaw)*Rot.from_quat([1,0,0,0])


def fit1(P,name,base,ax,first=0):
    """base, axis, share of inliers, count"""
    h=HT[name];ax=np.array(ax,float);t=cKDTree(PROF[name])
    x=np.r_[base+ax*h,ax[0]/ax[2],ax[1]/ax[2]]
    def loc(x,Q): a=axis_of(x);return rz(Q,x[:3]-a*h,a)
    for mar,sc in((0.03,0.008),(0.012,0.003),(0.006,0.0012))[first:]:
        q=loc(x,P);Q=thin(P[(q[:,0]<0.05+mar)&(q[:,1]>0.004)&(q[:,1]<h+min(mar,0.012))],0.004)
        if len(Q)<60: return base,ax,0.,len(Q)
        Q=Q[::max(1,len(Q)//900)]
        for it in range(14):
            q=loc(x,Q);d,i=t.query(q);e=q-PROF[name][i];nn=NRM[name][i].copy()
            far=d>0.003;nn[far]=e[far]/d[far,None]
            J=np.stack([((loc(x+1e-5*v,Q)-q)*nn).sum(1)/1e-5 for v in np.eye(5)],1)
            w=1/(1+(d/sc)**2)
            x=x-np.linalg.solve(J.T@(J*w[:,None])+np.diag([1,1,1,.003,.003])*0.3,J.T@(w*(e*nn).sum(1)))
    d=t.query(loc(x,Q))[0];a=axis_of(x)
    return x[:3]-a*h,a,float((d<0.002).mean()),len(Q)


def nohand(P,pos,quat):
    L=(P-pos)@Rot.from_quat(quat).as_matrix()
    return P[~(((abs(L[:,0])<0.015)&(abs(L[:,1])<0.034)&(L[:,2]<0.014))|((L[:,2]<-0.028)&(abs(L[:,0])<0.036)))]


def axis_of(x):
    a=np.array([x[3],x[4],1.]);return a/np.linalg.norm(a)


def rz(P,b,a):
    d=P-b;z=d@a
    return np.c_[np.linalg.norm(d-z[:,None]*a,axis=1),z]


def policy(app: Dimos) -> None:
    S=app.skills;P,C=look(app);P0,C0=P,C
    side={'yellow':-1,'white':1}
    ins=app.Robot.instruction().lower()
    if 'yellow and white mug on the right' in ins: side={'yellow':1,'white':-1}
    mugs=find_mugs(P,C);mc=[d['c'] for d in mugs.values()]
    plates={};hd={}
    for k in side:
        p=find_plate(P,side[k],mc)
        plates[k]=p if p is not None else np.array([0,0.3*side[k]])
        hd[k]=np.array([0,-1. if k=='yellow' else 1.])
    print(mugs,plates)
    tries={k:0 for k in side};put={k:False for k in side}
    for rnd in range(5):
        acted=False
        for k in('yellow','white'):
            if app.Robot.tick()>490: return
            try:
                P,C=look(app)
                b,a=locate(P,C,k,plates[k] if put[k] else (mugs[k]['c'] if k in mugs else None))
                if b is None:
                    if put[k] and rnd<2: continue
                    acted=True;by_skills(app,k,plates[k]);put[k]=True;continue
                hd[k]=handle_dir(P,C,b[:2],hd[k])
                if not put[k] and rnd==0:
                    P=np.r_[P,P0]if k=='yellow' else P
                near=find_plate(P,side[k],[b[:2]],plates[k])
                if near is not None and put[k] and np.linalg.norm(near-plates[k])>0.008: plates[k]=near
                err=max(np.linalg.norm(b[:2]-plates[k]),np.linalg.norm(b[:2]+0.016*hd[k]-plates[k]))
                print(k,'err',err,rnd)
                if err<(0.026 if rnd<2 else 0.018 if rnd<3 else 0.) and a[2]>0.98: continue
                acted=True
                # grasp where the rim is, even if it leans
                b=b+(a-[0,0,1.])*HT[k]
                if transfer(app,k,b,hd[k],P,plates[k],tries[k]): put[k]=True
                else: tries[k]+=1
            except Exception as e:
                print('error',repr(e))
                try:
                    S.open_gripper();rise(app,0.65)
                    if rnd>0: by_skills(app,k,plates[k]);put[k]=True
                except Exception as e: print('error',repr(e))
        if not acted and app.Robot.tick()<505: S.wait(0.25)
