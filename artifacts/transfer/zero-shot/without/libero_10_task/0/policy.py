import numpy as np
import scipy.ndimage as ndi
from dimos_runtime import Dimos
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation as R

CAMS = ('agentview', 'robot0_eye_in_hand')
CHEESE_APP = [
    0.083, 0.042, 0.031, 0.003, 0.005, 0.0, 0.0, 0.0, 0.0, 0.0, 0.163, 0.204, 0.0, 0.0, 0.0,
    0.097, 0.445, 0.082, 0.0,
]
CAN_APP = [
    0.068, 0.068, 0.092, 0.162, 0.157, 0.028, 0.03, 0.078, 0.029, 0.0, 0.023, 0.01, 0.0, 0.0,
    0.001, 0.159, 0.316, 0.006, 0.0,
]


class Job:
    def __init__(self,app):
        self.app=app;self.s=app.skills;self.moved=0
        self.P0,self.C0=self.look()
        self.bk=find_basket(self.s.find_objects());self.refined=False
        self.can=find_can(self.P0,self.C0,self.bk);self.cheese=find_cheese(self.P0,self.C0,self.bk)
        self.fresh=True
    def look(self): return cloud({c:self.app.Camera.capture(c) for c in CAMS})
    def pos(self): return np.array(self.s.get_state().position)
    def left(self): return 520-self.app.Robot.tick()
    def gap(self): return self.s.get_state().gripper_opening
    def rise(self,z):
        p=self.pos()
        if p[2]<z-.015: self.s.move_to_pose([p[0],p[1],z],tolerance=.015)
    def hover(self,xy,z=.64,tol=.015):
        self.rise(.625)
        self.s.move_to_pose([xy[0],xy[1],z],yaw=0.,tolerance=tol,opening=.08)
    def deliver(self,z,off,mingap):
        """off: the object's middle from the fingers, in the hand's yaw frame."""
        s=self.s;self.rise(z)
        if self.gap()<mingap: return False
        s.move_to_pose([*(self.bk-off),z],yaw=0.,tolerance=.012)
        if self.gap()<mingap: return False
        if not self.refined:
            P,_=self.look();Q=P[(P[:,2]>.562)&(P[:,2]<.583)&(abs(P[:,:2]-self.bk).max(1)<.12)]
            if len(Q)>200:
                lo,hi=np.percentile(Q[:,1],[.5,99.5])
                if .15<hi-lo<.195: self.bk[1]=(lo+hi)/2;self.refined=True
        t=self.bk-off
        s.move_to_pose([*t,z-.03],yaw=0.,tolerance=.007)
        s.move_linear(np.r_[t,.553]-self.pos(),speed=.25,tolerance=.006)
        s.open_gripper()
        self.rise(.635)
        return True
    def loose(self,app_,lo,hi):
        for o in self.s.find_like(app_):
            if abs(o.center[:2]-self.bk).max()>.1 and o.size[0]<.11 and lo<o.size[2]<hi: yield o
    def loose_can(self,P,C):
        for o in self.loose(CAN_APP,.055,.11):
            r,g,b=fracs(C[(np.linalg.norm(P[:,:2]-o.center[:2],axis=1)<.042)&(P[:,2]<o.top-.014)])
            if g>.03 and r+2*g-2*b>.15: return o
    def loose_cheese(self,P,C):
        for o in self.loose(CHEESE_APP,.015,.105):
            r,g,b=fracs(C[(np.linalg.norm(P[:,:2]-o.center[:2],axis=1)<.035)&(P[:,2]<o.top+.003)])
            if o.size[1]<.053 and o.size[0]*o.size[1]*o.size[2]<1.9e-4 and o.hollow<.005 and b-r>.2: return o
    def do_can(self,n):
        s=self.s
        if n and self.can: self.hover(self.can['c']-[.02,0],.68)
        P,C=self.look();o=find_can(P,C,self.bk)
        if o is None:
            t=self.loose_can(P,C)
            if t is None and n==0:
                self.hover([-.12,-.05],.76);P,C=self.look();o=find_can(P,C,self.bk)
                if o is None: t=self.loose_can(P,C) or next(self.loose(CAN_APP,.07,.11),None)
            if o is None:
                if t is None: return False
                if not s.pick(t).holding: s.open_gripper();return False
                return self.deliver(.665,np.zeros(2),.02)
        self.can=o;c=o['c']
        near=[t for t in s.find_objects() if np.linalg.norm(t.center[:2]-c)<.015 and t.size[0]<.085]
        if near: c=np.array(near[0].center[:2])
        if near and n%2==0:
            r=s.pick(near[0]);print('pick can',r.holding,r.opening,r.why)
        else:
            O=columns(P[(np.linalg.norm(P[:,:2]-c,axis=1)>.043)&(np.linalg.norm(P[:,:2]-c,axis=1)<.17)])
            p=np.r_[c,.492]
            yaw=max(np.radians(np.arange(-90,91,15)),key=lambda a:min(.02,clearance(O,p,rot(a).as_matrix(),.08)[0])-.003*abs(a))
            self.rise(.625);s.move_to_pose([*c,.61],yaw=yaw,tolerance=.01,opening=.08)
            s.move_to_pose([*c,.54],yaw=yaw,tolerance=.003)
            s.move_linear(p-self.pos(),speed=.15);s.close_gripper()
        if not s.get_state().holding or self.gap()<.03:
            s.open_gripper();return False
        return self.deliver(.67,np.zeros(2),.03)
    def relocate(self,P,o,w):
        s=self.s
        ts=[t for t in s.find_objects() if t.size[0]<.1 and t.size[2]>.07 and np.linalg.norm(t.center[:2]-w[:2])<.06]
        if ts:
            t=min(ts,key=lambda t:np.linalg.norm(t.center[:2]-w[:2]));c=np.array(t.center[:2]);top=t.top;yaw=(t.yaw+np.pi/4)%(np.pi/2)-np.pi/4
            if t.size[0]<.075 and abs(yaw)>.3 and t.round: yaw=0.
        else:
            Q=P[(P[:,2]>.475)&(np.linalg.norm(P[:,:2]-w[:2],axis=1)<.085)]
            if len(Q)<50: return False
            lab=((Q[:,:2]+.6)/.008).astype(int);G=np.zeros((151,151),bool);G[lab[:,0],lab[:,1]]=True
            l=ndi.label(G,np.ones((3,3)))[0][lab[:,0],lab[:,1]]
            Q=Q[l==l[np.linalg.norm(Q[:,:2]-w[:2],axis=1).argmin()]]
            c,sz,yaw=rect(Q[:,:2]);top=Q[:,2].max();yaw=(yaw+np.pi/4)%(np.pi/2)-np.pi/4
            if sz[0]>.08: return False
        goal=free_spot(np.concatenate([P,self.P0]) if self.can is None else np.concatenate([P,self.P0[np.linalg.norm(self.P0[:,:2]-self.can['c'],axis=1)>.045]]),c,o['c'],self.bk)
        print('relocate',c,goal);z=top-.026;self.fresh=False
        s.move_to_pose([*c,max(top+.03,.607)],yaw=yaw,tolerance=.005,opening=.08)
        s.move_linear(np.r_[c,z]-self.pos(),speed=.2,tolerance=.004)
        if s.close_gripper().opening>.01:
            z=self.pos()[2]
            k=np.linalg.norm(P[:,:2]-c,axis=1)>.048;Q=P[k];h=.455
            for f in np.linspace(0,1,8):
                q=Q[np.linalg.norm(Q[:,:2]-(c+f*(goal-c)),axis=1)<.045]
                if len(q): h=max(h,q[:,2].max())
            up=z+h-.437+.018
            s.move_to_pose([*c,up],tolerance=.01);s.move_to_pose([*goal,up],tolerance=.012)
            s.move_linear(np.r_[goal,z+.002]-self.pos(),speed=.25,tolerance=.005)
        s.open_gripper();self.rise(.63)
        return True
    def do_cheese(self,n):
        s=self.s;o=None
        spots=([self.cheese['c']-[.01,0]] if self.cheese else [])+[np.array([0,-.15]),np.array([-.05,.08]),np.array([-.2,-.1])]
        for i,xy in enumerate(spots):
            self.hover(xy,.635 if i==0 and self.cheese else .72,.02)
            P,C=self.look();o=find_cheese(P,C,self.bk)
            if self.fresh and self.cheese and (o is None or (o['s'].prod()<.85*self.cheese['s'].prod() and np.linalg.norm(o['c']-self.cheese['c'])<.025)): o=self.cheese
            if o: break
            t=self.loose_cheese(P,C)
            if t is not None:
                self.fresh=False
                if not s.pick(t).holding: s.open_gripper();return False
                return self.deliver(.65,np.zeros(2),.008)
        if o is None: return False
        self.cheese=o
        A=P
        if self.fresh:
            k=self.P0[:,2]>.462
            if self.can: k&=np.linalg.norm(self.P0[:,:2]-self.can['c'],axis=1)>.045
            A=np.concatenate([P,self.P0[k]])
        gs=plan_cheese(A,o);g=None
        for h in gs[:25]:
            if h['par'][2]==0 or (s.check_pose([*h['pre'][:2],.61],quaternion=h['q']).reachable and s.check_pose(h['p'],quaternion=h['q']).reachable):
                g=h;break
        if g is None: g=next(h for h in gs if h['par'][2]==0)
        print('cheese',o['c'],o['s'],g['par'],g['cl'])
        if g['cl']<(.005 if n==0 else .012) and self.moved<2 and self.left()>(230 if n==0 else 215):
            self.moved+=1
            if self.relocate(A,o,g['w']): return self.do_cheese(0)
        self.fresh=False
        p=g['p']-[0,0,.001*min(n,2)]
        s.move_to_pose([*g['pre'][:2],.61],quaternion=g['q'],tolerance=.006,opening=g['op'])
        if g['par'][2]: s.move_linear(g['pre']-self.pos(),speed=.2,tolerance=.006)
        self.track(p,g['q'])
        r=s.close_gripper();print('closed',r.opening,self.pos()-p)
        ok=.012<r.opening<.068
        d=o['c']-self.pos()[:2];a=g['yaw']
        if not ok: s.set_gripper_position(g['op'])
        s.move_linear(g['pre']-self.pos(),speed=.25,tolerance=.015)
        if not ok: return False
        off=np.array([np.clip(d@[np.cos(a),np.sin(a)],-.025,.025),0])
        return self.deliver(.65,off,.012)
    def track(self,p,q):
        """Down a straight line to p, holding the orientation, with the sideways error corrected first."""
        rb=self.app.Robot;st=rb.sense();a=np.array(st['eef_position']);Rq=R.from_quat(q)
        ax=Rq.as_matrix()[:,2];I=np.zeros(3);still=0;last=a
        for k in range(48):
            x=np.array(st['eef_position']);e=p-x;along=e@ax;lat=e-along*ax;nl=np.linalg.norm(lat)
            if along<.002 and nl<.004: break
            still=still+1 if np.linalg.norm(x-last)<.0004 else 0;last=x
            if still>=4 and k>6: break
            I=np.clip(I+.15*lat,-.006,.006)
            v=np.clip(along*1.3+.003*np.sign(along),-.02,.04)*(np.clip(1.4-nl/.008,.15,1) if along>0 else 1)
            w=(Rq*R.from_quat(st['eef_quaternion']).inv()).as_rotvec()
            st=rb.step(np.clip(np.r_[(v*ax+1.5*lat+I)/.05,1.3*w/.5,0],-1,1))


def find_can(P,C,bk):
    best=None
    for o in slabs(P,C,.503,.521,bk):
        if not(.05<o['s'][0]<.085 and .04<o['s'][1]<.08): continue
        k=(np.linalg.norm(P[:,:2]-o['c'],axis=1)<.04)&(P[:,2]<.5)
        r,g,b=fracs(C[k]);o['score']=r+2*g-2*b
        if o['score']>.15 and g>.02 and (best is None or o['score']>best['score']): best=o
    return best


def find_cheese(P,C,bk):
    best=None
    for o in slabs(P,C,.451,.460,bk):
        r,g,b=fracs(o['col']);o['score']=b-r
        if .04<o['s'][0]<.1 and .022<o['s'][1]<.056 and b-r>.12 and (best is None or o['score']>best['score']): best=o
    return best


def find_basket(objects):
    b=[o for o in objects if o.size[0]>.12 and o.size[2]>.1 and o.hollow>.04]
    if not b: b=[o for o in objects if o.size[0]>.12 and o.size[2]>.1 and o.center[1]>.15]
    if not b: return np.array([0.,.26])
    o=max(b,key=lambda o:o.size[0]*o.size[1]);c=np.array(o.center[:2])
    sy=o.size[1] if abs(wrap(o.yaw))<.78 else o.size[0]
    if abs(c[1])>.2: c[1]+=np.sign(c[1])*max(0,.17-sy)/2
    return c


def cloud(frames):
    P=np.concatenate([f.points().reshape(-1,3) for f in frames.values()])
    C=np.concatenate([f.rgb.reshape(-1,3) for f in frames.values()]).astype(float)
    ok=np.isfinite(P).all(1);P=P[ok];C=C[ok]
    m=(P[:,2]>.441)&(P[:,2]<.595)&(P[:,0]>-.36)&(P[:,0]<.35)&(abs(P[:,1])<.5)
    return P[m],C[m]


def fracs(c):
    if len(c)==0: return 0.,0.,0.
    r,g,b=c.T
    return np.mean((r>g*1.6)&(r>b*1.6)),np.mean((g>r*1.3)&(g>b*1.2)),np.mean((b>r*1.25)&(b>g*1.1)&(b>25))


def columns(P):
    if len(P)==0: return P
    P=P[np.argsort(-P[:,2])];ij=np.round(P[:,:2]/.005).astype(int)
    T=P[np.unique(ij[:,0]*10000+ij[:,1],return_index=True)[1]]
    out=[T-[0,0,d] for d in np.arange(0,.15,.02)];out=np.concatenate(out)
    return out[out[:,2]>.441]


def clearance(O,p,M,opening):
    if len(O)==0: return 1.,None
    L=(O-p)@M;x=abs(L[:,0]);y=abs(L[:,1]);b=-L[:,2]
    def sd(*d):
        d=np.array(d);return np.sqrt((np.maximum(d,0)**2).sum(0))+np.minimum(d.max(0),0)
    d=np.minimum(sd(x-.011,y-(opening/2+np.interp(b,[-.01,.03],[.01,.025])),-.01-b),
                 sd(x-np.interp(b,[.03,.1],[.02,.032]),y-.104,.03-b))
    r=np.hypot(x,y)
    d=np.minimum(d,np.minimum(sd(r-.046,.098-b),sd(r-.1,.175-b)))
    i=d.argmin();return float(d[i]),O[i]


def rot(yaw,tilt=0.):
    return (R.from_euler('z',yaw)*R.from_euler('y',tilt)*R.from_quat([1,0,0,0]))


def rect(xy):
    best=None
    for a in np.radians(np.arange(-45,45,1.5)):
        M=np.array([[np.cos(a),-np.sin(a)],[np.sin(a),np.cos(a)]]);q=xy@M
        lo,hi=np.percentile(q,[.3,99.7],axis=0);s=hi-lo
        if best is None or s.prod()<best[0]: best=(s.prod(),M@((lo+hi)/2),s,a)
    _,c,s,a=best
    if s[1]>s[0]: s=s[::-1];a=wrap(a+np.pi/2)
    return c,s,a


def free_spot(P,c,avoid,bk):
    Q=P[np.linalg.norm(P[:,:2]-c,axis=1)>.048][::3];tr=cKDTree(Q[:,:2]);best=None
    for x in np.arange(-.2,.17,.015):
        for y in np.arange(-.33,.2,.015):
            p=np.array([x,y])
            if np.linalg.norm(p-avoid)<.17 or np.hypot(x+.51,y)>.69 or abs(p-bk).max()<.19: continue
            s=min(tr.query(p)[0],.075)*6-np.linalg.norm(p-c)
            if best is None or s>best[0]: best=(s,p)
    return best[1]


def plan_cheese(P,o):
    O=obstacles(P,o);u=np.array([np.cos(o['yaw']),np.sin(o['yaw'])]);c=[]
    for dy in (0,10,-10,20,-20,30,-30):
        for s in (0,.01,-.01,.018,-.018,.025,-.025):
            if abs(s)+.021*np.tan(np.radians(abs(dy)))>.034: continue
            for t in (0,10,-10,18,-18,25):
                c.append((.006*(dy/30)**2+.005*(s/.025)**2+.007*(t/25)**2+(.0007 if t else 0),dy,s,t))
    out=[];top=-1
    for pen,dy,s,t in sorted(c):
        if .02-pen<top-.003: break
        yaw=o['yaw']+np.radians(dy);r=rot(yaw,np.radians(t));M=r.as_matrix()
        p=np.r_[o['c']+s*u,o['top']-.009+.00008*abs(t)]
        op=.08 if abs(dy)>15 else .07
        cl,w=clearance(O,p,M,op);pre=p-M[:,2]*.11
        if t: cl=min(cl,clearance(O,pre+[0,0,.03],M,op)[0])
        sc=min(cl,.02)-pen-2*max(0,.008-cl);top=max(top,sc)
        out.append(dict(score=sc,cl=cl,p=p,pre=pre,q=r.as_quat(),yaw=yaw,op=op,w=w,par=(dy,s,t)))
    return sorted(out,key=lambda g:-g['score'])


def slabs(P,C,lo,hi,bk):
    m=(P[:,2]>lo)&(P[:,2]<hi)&(abs(P[:,:2]-bk).max(1)>.085)
    Q,D=P[m],C[m]
    T=P[(P[:,2]>hi+.004)&(P[:,2]<hi+.04)]
    if len(T) and len(Q):
        k=cKDTree(T[:,:2]).query(Q[:,:2],distance_upper_bound=.006)[0]>.005
        Q,D=Q[k],D[k]
    if len(Q)<10: return []
    ij=((Q[:,:2]+.6)/.005).astype(int);G=np.zeros((241,241),bool);G[ij[:,0],ij[:,1]]=True
    L,n=ndi.label(G,np.ones((3,3)));l=L[ij[:,0],ij[:,1]];out=[]
    for i in range(1,n+1):
        k=l==i
        if k.sum()<40: continue
        c,s,a=rect(Q[k,:2]);out.append(dict(c=c,s=s,yaw=a,top=float(np.percentile(Q[k,2],80)),col=D[k]))
    return out


def wrap(a): return (a+np.pi/2)%np.pi-np.pi/2


def obstacles(P,o):
    a=o['yaw'];q=(P[:,:2]-o['c'])@np.array([[np.cos(a),-np.sin(a)],[np.sin(a),np.cos(a)]])
    own=(abs(q)<o['s']/2+.006).all(1)&(P[:,2]<o['top']+.007)
    return columns(P[~own&(np.hypot(*q.T)<.17)])


def policy(app: Dimos) -> None:
    j=Job(app);n={'can':0,'cheese':0};done={'can':False,'cheese':False}
    def attempt(k):
        try: done[k]=bool(j.do_can(n[k]) if k=='can' else j.do_cheese(n[k]))
        except Exception as e:
            print('error',k,repr(e));done[k]=False
            try:
                if j.s.get_state().holding: done[k]=j.deliver(.665,np.zeros(2),.008)
                elif k=='cheese' and j.left()>60:
                    j.rise(.63);t=next(j.loose(CHEESE_APP,.015,.05),None)
                    if t is not None and j.s.pick(t).holding: j.s.place(j.bk);done[k]=True
            except Exception as e2: print('error',repr(e2))
        n[k]+=1;print(k,done[k],app.Robot.tick())
    for rnd in range(4):
        for k in ('can','cheese'):
            for _ in range(2):
                if not done[k] and j.left()>15: attempt(k)
        if j.left()<40: return
        try:
            j.s.wait(.3);j.hover([-.04,0.],.72,.03);P,C=j.look()
            c=find_can(P,C,j.bk);h=find_cheese(P,C,j.bk)
            if c: j.can=c
            if h: j.cheese=h
            if c or j.loose_can(P,C) is not None: done['can']=False
            if h or j.loose_cheese(P,C) is not None: done['cheese']=False
            if all(done.values()):
                # Both look delivered: one may be perched on the rim or on the other. Nudge it in.
                Q=np.concatenate([j.app.Camera.capture(c).points().reshape(-1,3) for c in CAMS]);Q=Q[np.isfinite(Q).all(1)]
                Q=Q[(abs(Q[:,:2]-j.bk).max(1)<.1)&(Q[:,2]>.584)&(Q[:,2]<.67)]
                if len(Q)>15:
                    m=Q.mean(0);d=j.bk-m[:2];d/=np.linalg.norm(d)+1e-9
                    j.s.push([*(m[:2]-d*.055),.595],[*(d*.07),0]);j.s.open_gripper()
                else: done['cheese']=done['can']=False
        except Exception as e: print('error',repr(e))
