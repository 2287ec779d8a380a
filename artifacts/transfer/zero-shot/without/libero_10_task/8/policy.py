import numpy as np
import scipy.ndimage as ndimage
from dimos_runtime import Dimos


def burner(frames):
    R=[]
    for f in frames:
        P,C=cloud(f)
        R.append(P[(C[:,0]>170)&(C[:,1]<80)&(C[:,2]<80)&(P[:,2]>.915)&(P[:,2]<.945)])
    R=np.vstack(R)
    if len(R)<30: return None
    R=R[dist(R,np.median(R,0))<.085]
    return np.r_[mid(R),np.median(R[:,2])]


def pots(f):
    P,_=cloud(f); P=P[(P[:,2]>1.0)&(P[:,2]<1.097)]
    if not len(P): return []
    ij=((P[:,:2]+.6)/.006).astype(int); G=np.zeros((210,210),bool); G[ij[:,0],ij[:,1]]=True
    L,n=ndimage.label(ndimage.binary_dilation(G),np.ones((3,3))); l=L[ij[:,0],ij[:,1]]
    out=[]
    for k in range(1,n+1):
        Q=P[l==k]
        if len(Q)<80: continue
        p=pot_from(Q)
        if p is None:   # two pots may have merged
            K=Q[Q[:,2]>Q[:,2].max()-.005]
            if np.ptp(K[:,:2],axis=0).max()>.07:
                for s in (K[K[:,1].argmin()],K[K[:,1].argmax()]):
                    q=pot_from(Q[dist(Q,s)<.05])
                    if q: out.append(q)
        else: out.append(p)
    return sorted(out,key=lambda p:p['xy'][1])


def rise(app,z):
    p=here(app)
    if p[2]<z-.015: line(app,[p[0],p[1],z],.35,.012)


def generic(app,goal,other,mem):
    S=app.skills
    O=[o for o in S.find_objects() if .06<max(o.size)<.21 and o.size[2]>.05 and (other is None or np.linalg.norm(o.center[:2]-other)>.05)]
    if not O:
        S.recover_posture(); S.wait(.3); return
    o=min(O,key=lambda o:np.linalg.norm(o.center[:2]-mem['xy'])); mem['xy']=o.center[:2]
    G=S.propose_grasps(o); k=mem['n']; mem['n']+=1
    r=S.pick(o,grasp=G[k%len(G)]) if G and k else S.pick(o)
    if r.holding:
        S.place(goal[:2]); mem['xy']=goal[:2]
    else: S.open_gripper()


def attempt(app,p,mode,goal,other,mem):
    S=app.skills
    def plan(p):
        h=p['h'] if p['h'] is not None else np.array([0.,-1.])
        a=np.arctan2(h[1],h[0]); across=wrap(a,np.pi)
        if abs(across)>1.35: across=wrap(a-np.pi/2,np.pi)+np.pi/2
        if mode=='knob': return np.r_[p['xy'],p['top']-.0075],wrap(a,np.pi/2),.045
        if mode=='handle': return np.r_[p['xy']+.056*h,p['top']-.031],across,.05
        return np.r_[p['xy'],p['top']-.029],across,.08
    g,yaw,op=plan(p)
    rise(app,p['top']+.06)
    S.move_to_pose([g[0],g[1],p['top']+.06],yaw=yaw,opening=op,tolerance=.005)
    p=refine(app.Camera.capture('robot0_eye_in_hand'),p)
    g,y2,op=plan(p)
    if abs(y2-yaw)<.3: yaw=y2
    if mode=='body': S.open_gripper()
    S.move_to_pose([g[0],g[1],p['top']+(.005 if mode=='body' else .022)],yaw=yaw,tolerance=.0015 if mode=='body' else .0025)
    r=line(app,g,.1,.002)
    if mode=='body' and here(app)[2]>g[2]+.01:
        c=np.array([-np.sin(yaw),np.cos(yaw),0])
        for d in (.003,-.003):
            line(app,g+d*c+[0,0,.028],.15,.002); line(app,g+d*c,.1,.002)
            if here(app)[2]<g[2]+.01: break
    c=S.close_gripper(); S.wait(.15)
    t=here(app); off=p['xy']-t[:2]; hang=t[2]-(p['top']-.1535)
    print(mode,p,'at',t,c,app.Robot.tick())
    if S.get_state().gripper_opening<.0025:
        S.set_gripper_position(op); return False
    zc=goal[2]+hang+(.05 if mode=='handle' else .04)
    line(app,t+[0,0,.02],.08,.006)
    line(app,[t[0],t[1],zc],.15,.008)
    if not hanging(app,off):
        S.set_gripper_position(op); return False
    end=goal[:2]-off; way=[]
    if other is not None:
        d=goal[:2]-p['xy']; u=np.clip((other-p['xy'])@d/max(d@d,1e-6),0,1)
        v=p['xy']+u*d-other; n=np.linalg.norm(v)
        if n<.14 and .05<u<.95:
            if n>.04: way=[other+v/n*.15-off]
            else:
                zc=1.075+hang; line(app,[t[0],t[1],zc],.15,.008)
    for w,tol in [(w,.015) for w in way]+[(end,.005)]:
        line(app,[w[0],w[1],zc],.18,tol)
        mem['xy']=here(app)[:2]+off
        if not hanging(app,off):
            S.set_gripper_position(op); return False
    S.wait(.2)
    line(app,[end[0],end[1],goal[2]+hang-.004],.08,.003)
    S.wait(.15); S.open_gripper(); S.wait(.2)
    rise(app,1.16)
    return True


def cloud(f):
    P=f.points().reshape(-1,3); C=f.rgb.reshape(-1,3).astype(int)
    m=np.isfinite(P).all(1); P=P[m];C=C[m]
    m=(P[:,0]>-.4)&(P[:,0]<.4)&(abs(P[:,1])<.55)
    return P[m],C[m]


def dist(P,xy): return np.linalg.norm(P[:,:2]-np.asarray(xy)[:2],axis=1)


def mid(Q): return (Q[:,:2].min(0)+Q[:,:2].max(0))/2


def pot_from(Q):
    top=Q[:,2].max(); K=Q[Q[:,2]>top-.005]
    if np.ptp(K[:,:2],axis=0).max()>.03: return None
    xy=mid(K); r=dist(Q,xy)
    if ((r<.035)&(Q[:,2]<top-.012)&(Q[:,2]>top-.03)).sum()<30: return None
    H=Q[(r>.061)&(r<.09)&(Q[:,2]>top-.05)]
    h=None
    if len(H)>=5:
        h=np.median(H[:,:2]-xy,0); h=h/np.linalg.norm(h)
    return dict(xy=xy,top=float(top),h=h)


def here(app): return np.array(app.skills.get_state().position,float)


def line(app,goal,speed=.2,tol=.003): return app.skills.move_linear(np.asarray(goal,float)-here(app),speed=speed,tolerance=tol)


def refine(f,p):
    P,_=cloud(f); Q=P[(dist(P,p['xy'])<.095)&(P[:,2]>p['top']-.05)&(P[:,2]<p['top']+.01)]
    if len(Q)<80: return p
    q=pot_from(Q)
    if q is None or np.linalg.norm(q['xy']-p['xy'])>.008 or abs(q['top']-p['top'])>.008: return p
    if p['h'] is not None and (q['h'] is None or q['h']@p['h']<.95): q['h']=p['h']
    return q


def hanging(app,off):
    s=app.skills.get_state(); t=np.array(s.position)
    return s.gripper_opening>.002 and (s.gripper_opening>.006 or count(app.Camera.capture('agentview'),t[:2]+off,t[2]-.09,t[2]-.035)>40)


def wrap(a,per): return float((a+per/2)%per-per/2)


def count(f,xy,z0,z1,r=.055):
    P,_=cloud(f); return int(((dist(P,xy)<r)&(P[:,2]>z0)&(P[:,2]<z1)).sum())


def policy(app: Dimos) -> None:
    S=app.skills
    f=app.Camera.capture('agentview')
    goal=burner([f,app.Camera.capture('robot0_eye_in_hand')])
    if goal is None:
        T=[q for q in S.find_places() if q.kind=='top' and q.size[1]>.09 and q.center[2]<.95]
        goal=np.array(max(T,key=lambda q:q.center[2]).center) if T else np.array([-.055,-.195,.93])
    L=pots(f); xs=[p['xy'] for p in L]
    if len(xs)<2: xs=[o.center[:2] for o in S.find_objects() if .12<o.size[2]<.19] or xs
    if 'left' in app.Robot.instruction(): xs=xs[::-1]
    mem=dict(xy=xs[-1],n=0); other=xs[0] if len(xs)>1 else None
    modes=['knob','handle','body','generic']; k=0; done=0
    for it in range(12):
        if app.Robot.tick()>505: break
        try:
            if it:
                rise(app,1.15)
                L=pots(app.Camera.capture('agentview'))
            C=[p for p in L if (other is None or np.linalg.norm(p['xy']-other)>.06) and p['top']>1.04]
            if not C or modes[k%4]=='generic':
                if it: S.move_to_pose([-.2,float(np.clip(mem['xy'][1],-.2,.2)),1.2],yaw=0.,tolerance=.02)
                generic(app,goal,other,mem)
                if C: k+=1
                continue
            p=min(C,key=lambda p:np.linalg.norm(p['xy']-mem['xy'])); mem['xy']=p['xy']
            if attempt(app,p,modes[k%4],goal+np.array([.015*min(done,1),0,0]),other,mem): done+=1
            else: k+=1
        except Exception as e:
            print('error',repr(e)); k+=1
