import numpy as np
from dimos_runtime import Dimos
from pathlib import Path
from scipy.optimize import least_squares
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation as Rot

LEAN = 0.24
RG = 0.048
UP = np.array([0.0, 0.0, 1.0])
DEPTH = 0.016
SHELL = np.load(Path(__file__).with_name("shell.npy"))
PROF = np.load(Path(__file__).with_name("prof.npy"))


def run(app):
    s=app.skills; cams=list(app.Robot.spec().cameras)
    look=lambda:[app.Camera.capture(c) for c in cams]
    left=lambda:app.Robot.spec().horizon-app.Robot.tick()
    pos=lambda:np.array(s.get_state().position,float)
    def go(p,R,tol,opening=None):
        r=s.move_to_pose(np.asarray(p,float),quaternion=R.as_quat(),tolerance=tol,opening=opening)
        print(app.Robot.tick(),np.round(p,3),r.reached,round(r.position_error,4),round(r.angle_error,3),r.why); return r
    def servo(p,R,n,gain=1.5,cap=.7):
        for _ in range(n):
            st=s.get_state(); w=(R*Rot.from_quat(st.quaternion).inv()).as_rotvec()
            app.Robot.step(np.r_[np.clip((p-st.position)/.05*gain,-cap,cap),np.clip(w/.5*1.5,-.5,.5),0])
    fr=look(); G=measure(s,fr); o,sd,t=G['out'],G['side'],G['table']; print(G)
    c=locate_bowl(s,fr,t)
    if c is None:
        ob=min(s.find_objects(fr),key=lambda b:np.abs(b.size-[.111,.111,.052]).sum()); c=np.r_[ob.center[:2],t+.051]
    at=lambda p,z:np.r_[p[0],p[1],z]
    for k in range(4):
        R=hand(G,LEAN); g=c+sd*RG-UP*(DEPTH+(.002 if k else 0))
        go(at(g,t+.11),R,.008,.045)
        go(g+UP*.03,R,.004); go(g,R,.003)
        s.close_gripper()
        s.move_linear(UP*.035,speed=.15,tolerance=.008)
        go(at(g-o*.015,t+.18),R,.008); s.wait(.15)
        st=s.get_state(); seen=False
        ct,Bt,seen=held_pose(G,cloud(look()),np.array(st.position),Rot.from_quat(st.quaternion))
        print('opening',st.gripper_opening,'seen',seen)
        if not seen:
            c2=locate_bowl(s,look(),t)
            if (c2 is not None or st.gripper_opening<.002) and left()>230:
                if c2 is not None: c=c2
                s.set_gripper_position(.045); continue
        W=insertion(G,ct,Bt)
        p,R,_=W[0]
        go(at(p+o*.03,max(p[2],t+.175)),R,.012)
        for p,R,tol in W:
            r=go(p,R,tol)
        if r.position_error>.008:   # snagged: ease off, and press on
            servo(pos()+UP*.006-o*.008,R,4); servo(p,R,10,gain=2,cap=.4)
        s.set_gripper_position(.045); s.wait(.2)
        p=pos()
        go(p+UP*.04+o*.014,R,.008)
        go(at(p+o*.09+sd*.01,t+.16),hand(G,.3),.015)
        c2=locate_bowl(s,look(),t)
        if c2 is not None and (c2-G['h'])@o>G['gap'] and left()>240:
            print('bowl is still outside',c2); c=c2; continue
        break
    # shut the drawer by its handle, near the end that is away from the bottle
    gap=G['gap']
    for k in range(5):
        if left()<25: break
        g2=panel_gap(cloud(look()),G); print('gap seen',g2)
        if k==0: gap=max(gap,min(g2,.165)) if g2 is not None else gap+.005
        else: gap=float(np.clip((end-G["h"])@o-.01,0,.165))
        z=t+[.047,.042,.051,.045,.047][k]; fin=[.8,.9,.8,1.,.8][k]
        base=at(G['h']+sd*(.03 if k<2 else .02),z)
        lean=lambda u:float(np.interp(u,[.07,.19],[fin,.4]))
        u=gap+.04; R=hand(G,lean(u),.15)
        if k==0: go(at(base+o*u,t+.14),R,.012,0.)
        else: go(at(base+o*(u+.01),max(pos()[2]-.03,z+.02)),R,.012,0.)
        go(base+o*u,R,.004,0.)
        # raw steps: a steady push, holding height and line, leaning more as the cabinet nears
        hist=[]; bias=np.zeros(3)
        for i in range(110):
            if left()<2: break
            st=s.get_state(); p=np.array(st.position); u=float((p-base)@o); hist.append(u)
            w=(hand(G,lean(u-.015),.15)*Rot.from_quat(st.quaternion).inv()).as_rotvec()
            e=base+o*u-p; bias=np.clip(bias+e*2,-.2,.2)
            slow=len(hist)>6 and hist[-6]-u<.006
            if i==0: f=.35
            elif slow: f=min(1.,f+.08)
            elif hist[-2]-u>.006: f=max(.35,f-.08)
            if u<-.012 or (len(hist)>16 and hist[-16]-u<.001 and f>=1): break
            app.Robot.step(np.r_[np.clip(e*40+bias-o*f,-1,1),np.clip(w*4,-.5,.5),1])
        end=pos(); print('push ended',(end-base)@o,end[2]-z,app.Robot.tick())
        if left()<25: break
        go(end+o*.045+UP*.03,hand(G,lean((end-base)@o+.045),.15),.012)


def measure(per,frames):
    P=cloud(frames); m=(abs(P[:,0])<.3)&(abs(P[:,1])<.3)&(abs(P[:,2]-.9)<.02)
    table=float(np.median(P[m,2]))
    hs=[h for h in per.find_handles(frames) if h.hinge is None]
    hi=[h for h in hs if min(abs(h.center[2]-table-.191),abs(h.center[2]-table-.117))<.015]
    if hi:
        h=max(hi,key=lambda h:h.confidence-5*abs(h.length-.09)); out=np.array(h.outward,float)*[1,1,0]; c=np.array(h.center,float)
    else:
        out=np.array([0,1.,0]); c=np.array([-.095,-.188,0])
        tp=[p for p in per.find_places(frames) if p.kind=='top' and abs(p.center[2]-table-.226)<.01]
        if tp:
            T=P[(abs(P[:,2]-table-.226)<.003)&(np.hypot(*(P[:,:2]-tp[0].center[:2]).T)<.17)]
            out[1]=-np.sign(tp[0].center[1]); c=np.array([tp[0].center[0]+.007,out[1]*(np.percentile(T@out,99.5)+.024),0])
    out/=np.linalg.norm(out); side=np.cross(UP,out)
    if side[0]>0: side=-side
    c[2]=0; G=dict(table=table,out=out,side=side,h=c)
    gap=panel_gap(P,G)
    low=[h for h in hs if abs(h.center[2]-table-.05)<.012 and h.confidence>.7 and abs((h.center-c)@side)<.015 and .1<(h.center-c)@out<.18]
    if low: gap=float((low[0].center-c)@out)
    G['gap']=gap if gap is not None and .11<gap<.175 else .147
    return G


def locate_bowl(per,frames,table):
    P=cloud(frames); cands=[]
    for o in per.find_objects(frames):
        if .07<o.size[0]<.14 and o.size[2]<.08: cands.append(o.center[:2])
    for p in per.find_places(frames):
        if p.kind=='cavity' and .04<p.size[0]<.12: cands.append(p.center[:2])
    def score(cands):
        best=None
        for c in cands:
            Q=P[(np.hypot(*(P[:,:2]-c).T)<.06)&(P[:,2]>table+.004)&(P[:,2]<table+.06)]
            f=fit_bowl(Q,[np.r_[c,table+.051,0,0]],False)
            if f and f[2]>.6 and abs(f[0][2]-table-.051)<.008 and (best is None or f[2]>best[2]): best=f
        return best
    b=score(cands)
    if b is None:   # vote for a rim-sized ring
        R=P[(abs(P[:,2]-table-.049)<.003)&(abs(P[:,0])<.35)&(abs(P[:,1])<.4)][:,:2]
        if len(R)>20:
            a=np.linspace(0,2*np.pi,60,endpoint=False); R=np.unique(np.round(R/.004),axis=0)*.004
            V=np.round((R[:,None]+.054*np.c_[np.cos(a),np.sin(a)]).reshape(-1,2)/.005)
            u,n=np.unique(V,axis=0,return_counts=True); b=score(u[np.argsort(-n)[:5]]*.005)
    if b is not None: return np.r_[b[0][:2],table+.051]
    return None


def hand(G,lean,roll=0.):
    o=G['out']; R=Rot.from_matrix(np.c_[o,np.cross(-UP,o),-UP])
    return Rot.from_rotvec(np.cross(UP,o)*lean)*Rot.from_rotvec(np.cross(UP,G['side'])*roll)*R


def held_pose(G,P,pos,R):
    """(rim centre in the tool frame, bowl rotation in the tool frame, whether it was seen)"""
    ax=np.cross(UP,-G['side']); v0=-G['side']*RG+UP*DEPTH
    guess=lambda a:(pos+Rot.from_rotvec(ax*a).apply(v0),Rot.from_rotvec(ax*a))
    c,B=guess(.2); seen=False
    Q=P[(np.linalg.norm(P-c+UP*.015,axis=1)<.08)&(P[:,2]>G['table']+.09)]
    L=R.inv().apply(Q-pos) if len(Q) else Q
    Q=Q[~(((abs(L[:,0])<.016)&(abs(L[:,1])<.035)&(L[:,2]<.014))|((L[:,2]<-.026)&(abs(L[:,0])<.037)))]
    f=fit_bowl(Q,[np.r_[guess(a)[0],ax[:2]*a] for a in (0,.25,.5)])
    if f:
        print('held fit',f[0]-pos,f[1].as_rotvec(),f[2:])
        if f[2]>.65 and np.linalg.norm(f[0]-c)<.028 and f[1].magnitude()<.75: c,B,seen=f[0],f[1],True
    return R.inv().apply(c-pos),R.inv()*B,seen


def cloud(frames):
    P=np.vstack([f.points().reshape(-1,3) for f in frames]); return P[np.isfinite(P).all(1)]


def insertion(G,ct,Bt):
    """tool waypoints that thread the bowl between the middle handle and the drawer's front"""
    o,sd,t=G['out'],G['side'],G['table']; e=G['gap']-.143; W=[]
    # lean at which the bowl is level, seen along the cabinet's front
    n=(hand(G,LEAN)*Bt).apply(UP); level=LEAN-np.arctan2(n@o,n[2])
    lf=float(np.clip(level,.18,.32)); li=float(np.clip(level-.17,.07,.2))
    zf=t+.024+.003-(hand(G,lf).apply(ct)[2]+(hand(G,lf)*Bt).apply(SHELL)[:,2].min())+hand(G,lf).apply(ct)[2]
    for u,z,l,tol in [(.078+e/2,t+.165,li,.006),(.068+e/2,t+.136,li,.003),(.064+e/2,t+.121,li,.004),(.057+e*.6,t+.109,li,.004),(.048+e*.8,t+.098,li+.03,.005),(.041+e*.8,t+.089,(li+lf)/2+.03,.005),(.039+e*.8,None,lf,.004)]:
        R=hand(G,l); v=R.apply(ct); z=zf if z is None else max(z,zf)
        p=G['h']+o*(u-v@o)+sd*.052; p[2]=max(z-v[2],t+.066)
        W.append((p,R,tol))
    return W


def panel_gap(P,G):
    """how far the bottom drawer's front stands out from the shut ones"""
    d=P-G['h']; u=d@G['out']; m=(abs(d@G['side'])<.05)&(abs(P[:,2]-G['table']-.081)<.005)&(u>-.04)&(u<.15)
    return float(np.percentile(u[m],98)+.0255) if m.sum()>12 else None


def fit_bowl(Q,starts,tilt=True):
    """rim centre, rotation, inlier share, inlier count"""
    if len(Q)<60: return None
    if len(Q)>900: Q=Q[np.random.RandomState(0).choice(len(Q),900,replace=False)]
    tree=cKDTree(PROF); T=np.gradient(PROF,axis=0); T/=np.linalg.norm(T,axis=1)[:,None]+1e-12
    def res(v):
        L=(Q-v[:3])@Rot.from_rotvec([v[3],v[4],0]).as_matrix() if tilt else Q-v[:3]
        q=np.c_[np.hypot(L[:,0],L[:,1]),L[:,2]]; d,i=tree.query(q); e=q-PROF[i]
        return d*np.sign(e[:,0]*T[i,1]-e[:,1]*T[i,0]+1e-12)
    best=None
    for v in starts:
        r=least_squares(res,v if tilt else v[:3],loss='cauchy',f_scale=.003,x_scale=[.01,.01,.01,.2,.2][:5 if tilt else 3],max_nfev=30)
        if best is None or r.cost<best.cost: best=r
    v=best.x; ok=abs(best.fun)<.004
    return v[:3],Rot.from_rotvec([v[3],v[4],0] if tilt else [0,0,0]),float(ok.mean()),int(ok.sum())


def policy(app: Dimos) -> None:
    run(app)
