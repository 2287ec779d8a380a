import numpy as np
from dimos_runtime import Dimos
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation as Rot

HP = 1.5707963267948966
TABLE = 0.9
PROF = np.array([
    [0.0, 0.002],
    [0.027, 0.002],
    [0.034, 0.012],
    [0.04, 0.025],
    [0.044, 0.042],
    [0.046, 0.06],
    [0.046, 0.085],
    [0.0455, 0.1],
    [0.046, 0.112],
])


class Job:
    def __init__(self,app):
        self.app=app; self.s=app.skills
    def left(self): return 520-self.app.Robot.tick()
    def look(self): return cloud([self.app.Camera.capture(c) for c in('agentview','robot0_eye_in_hand')])
    def tip(self): return np.array(self.s.get_state().position)
    def go(self,p,yaw=None,pitch=0.,tol=.015,opening=None):
        q=None if yaw is None else orient(yaw,pitch).as_quat()
        r=self.s.move_to_pose(np.array(p,float),quaternion=q,tolerance=tol,opening=opening)
        print(self.app.Robot.tick(),'go',np.round(p,3),yaw,pitch,r.reached,round(r.position_error,4),r.why)
        return r
    def rise(self,z,**k):
        p=self.tip()
        if p[2]<z-.01: self.go([p[0],p[1],z],**k)
    def rim_grip(self,c,side,yaw,R,top,over):
        xy=c+R*u2(side)
        self.go([*xy,over],yaw,tol=.012,opening=.04)
        if over>top+.05: self.go([*xy,top+.025],yaw,tol=.007)
        self.go([*xy,top-.019],yaw,tol=.004)
        g=self.s.close_gripper(); print('rim',g)
        return .002<g.opening<.03
    def clear_yellow(self,c,h,white):
        side=HP if h is None or abs(wrap(h-HP))>.9 else -HP
        dest=np.array([self.hinge[0]+.195,self.hinge[1]-.32]); dest[0]=min(dest[0],.03)
        if np.linalg.norm(dest-white)<.16: return
        if self.tip()[2]>1.15: self.go([*(c+.047*u2(side)-[.02,0]),1.15],0.,tol=.025,opening=.04)
        if self.rim_grip(c,side,0.,.047,1.005,1.035):
            p=self.tip(); d=dest-c
            self.go(p+[*(d*.15),.025],0.,tol=.012)
            self.go(p+[*d,.018],0.,tol=.012)
            self.go(p+[*d,0],0.,tol=.005)
        self.s.set_gripper_position(.04); self.rise(1.07)
    def turn_white(self,c,h):
        """Take the rim a quarter turn from the handle, and stand the mug down with its handle towards -y."""
        turn=(-HP-h)%(2*np.pi)
        if turn>np.pi+.7: turn-=2*np.pi
        # the fingers close along the handle's normal, so the hand's yaw is the handle's, modulo pi
        y0=HP-turn
        if y0>HP+.3: y0-=np.pi
        side=h-HP
        self.rise(1.06)
        ok=self.rim_grip(c,side,y0,.0445,1.013,1.055)
        dest=c
        if ok:
            dest=np.array([-.135,-.215]); p=self.tip()
            self.go(p+[0,0,.03],y0,tol=.012)
            n=max(1,int(np.ceil(abs(turn)/1.1)))
            for t in np.linspace(0,1,n+1)[1:]:
                xy=c+(dest-c)*t+.0445*u2(side+turn*t)
                self.go([*xy,p[2]+.025],y0+turn*t,tol=.025 if t<1 else .008)
            self.go([*xy,p[2]-.001],y0+turn,tol=.004)
        self.s.set_gripper_position(.04); self.rise(1.055,tol=.01)
        return dest,(-HP if ok else h)
    def grip_handle(self,c,h,k):
        r,z=[(.071,.072),(.068,.068),(.073,.066)][k%3]; pitch=.82
        def aim():
            yaw=wrap(h+np.pi)
            return np.array([*(c+r*u2(h)),TABLE+z]),yaw,orient(yaw,pitch).apply([0,0,1])
        g,yaw,ax=aim()
        self.go(g-.075*ax+[0,0,.008],yaw,pitch,tol=.01,opening=.05)
        c2,h2=white_mug(self.look(),c); print('close look',c2,h2)
        if c2 is not None:
            c=c2
            if h2 is not None: h=h2
        if abs(wrap(h+HP))>.9: return False
        g,yaw,ax=aim()
        self.go(g-.03*ax,yaw,pitch,tol=.006)
        self.go(g,yaw,pitch,tol=.0025)
        o=self.s.close_gripper(); print('handle',o)
        if not .004<o.opening<.035: return False
        st=self.s.get_state(); R=Rot.from_quat(st.quaternion)
        base=np.array([*c,TABLE])-st.position
        self.base_t=R.inv().apply(base); self.base_t[1]=0; self.R_t=R.inv()
        self.pitch=pitch
        self.s.move_linear([0,0,.05],speed=.15,tolerance=.015)
        return self.s.get_state().gripper_opening>.003
    def held(self):
        st=self.s.get_state(); R=Rot.from_quat(st.quaternion); tip=np.array(st.position)
        P=self.look(); P=P[(P[:,1]<self.front-.003)&(P[:,0]<tip[0]+.075)]
        b,M,n=held_pose(P,tip,R,self.base_t,self.R_t)
        up=M.apply([0,0,1]); lo,hi=extent(b,M)
        print('held',b-tip,up,n,st.gripper_opening)
        return np.arctan2(up[1],up[2]),lo-tip[2],hi-tip[2],b-tip
    def lane(self,y):
        """x for the fingertips at y that keeps the palm off the door."""
        d=min(self.front-(y-.09),.26)
        return float(np.clip(self.hinge[0]+d/np.tan(self.ang)+.118,self.lw+.11,self.lw+.16))
    def insert(self):
        s=self.s; F=self.front; floor,roof=.9435,1.088
        holding=lambda:s.get_state().gripper_opening>.003
        p=self.tip(); yp=F-.142
        self.go([p[0]+.02,p[1],1.115],HP,self.pitch,tol=.025)
        self.go([self.lane(0),-.11,1.135],HP,self.pitch,tol=.03)
        self.go([self.lane(0),yp-.02,1.12],HP,self.pitch,tol=.02)
        if not holding(): return False
        sag,lo,hi,b=self.held()
        for k in range(3):
            if abs(sag)>.05: self.pitch=float(np.clip(self.pitch+sag,.78,1.0))
            z=1.03
            self.go([self.lane(yp),yp,z+.012],HP,self.pitch,tol=.006)
            if not holding(): return False
            sag,lo,hi,b=self.held()
            z=(floor+roof)/2-(lo+hi)/2+[.001,.007,-.007][k]
            self.go([self.lane(yp),yp+.004,z],HP,self.pitch,tol=.004)
            # how far in the hand can go under the roof's edge
            sn,cs=np.sin(self.pitch),np.cos(self.pitch)
            back=max((roof-z-.028*sn)/cs,.031)
            ye=F+min(.016,back*sn-.028*cs-.004)
            for y in(F-.085,F-.035,ye):
                r=self.go([self.lane(y),y,z],HP,self.pitch,tol=.005 if y==ye else .012)
                if r.position_error>.025: break
            p=self.tip(); inside=p[1]+b[1]-F; print('inside',inside)
            if inside>.04 or not holding() or self.left()<170 or k==2: break
            self.go([self.lane(yp),yp,z+.005],HP,self.pitch,tol=.012)
            sag,lo,hi,b=self.held()
        if holding(): self.go([p[0],max(p[1],min(ye,p[1]+.008)),floor-lo+.001],HP,self.pitch,tol=.004)
        s.set_gripper_position(.05)
        p=self.tip()
        self.go([self.lane(F-.045),min(p[1]-.03,F-.045),p[2]+.012],HP,self.pitch,tol=.01)
        # a handle that sticks far out is nudged in, low down so that the mug slides
        P=self.look(); m=(abs(P[:,0]-p[0])<.04)&(P[:,2]>.955)&(P[:,2]<1.0)&(P[:,1]>F-.075)&(P[:,1]<F-.018)
        if m.sum()>15 and inside<.068 and self.left()>150:
            x=float(np.median(P[m,0])); y=float(P[m,1].min())
            self.go([x,y-.035,1.02],HP,.9,tol=.012,opening=0)
            self.go([x,y-.025,.985],HP,.9,tol=.008)
            s.move_linear([0,F-.004-self.tip()[1],0],speed=.1,tolerance=.006)
            self.go([self.lane(F-.06),F-.06,1.02],HP,.9)
        self.go([self.lane(F-.11),F-.12,1.165],HP,.65,tol=.025)
        return True
    def home(self):
        if self.tip()[2]<1.135: self.rise(1.17,tol=.025)
        self.go([-.17,0,1.2],0.,tol=.025)
    def shut(self,door0):
        s=self.s
        for k in range(4):
            if self.left()<8: return
            ds=[d for d in s.find_doors() if np.linalg.norm(d.hinge[:2]-self.hinge)<.08]
            if not ds and k==0 and door0 is not None: ds=[door0]
            if ds and (k==0 or abs(ds[0].to_shut)>.3):
                print('swing',ds[0],s.swing(ds[0])); continue
            if k==0:
                self.arc(self.ang)
            else:
                self.arc(.35)
    def arc(self,a0):
        """Push the door's outer face with closed fingertips, from angle a0 to shut."""
        def at(a,z,off=.04): return [*(self.hinge+.19*u2(-a)+off*u2(-a-HP)),z]
        self.rise(1.15,tol=.02)
        self.go(at(a0,1.15,.075),0.,tol=.015,opening=0)
        self.go(at(a0,1.088,.075),0.,tol=.008)
        for a in np.linspace(a0,0,int(a0/.25)+2)[1:]: self.go(at(a,1.088),0.,tol=.015)
        self.s.move_linear([0,.04,0],speed=.12,tolerance=.005)
        self.s.move_linear([0,-.03,.06],speed=.3,tolerance=.02)
    def run(self):
        s=self.s; P=self.look()
        self.front,self.lw,self.hinge,self.ang=oven(P)
        ds=[d for d in s.find_doors() if np.linalg.norm(d.hinge[:2]-self.hinge)<.08]
        door0=ds[0] if ds else None
        if door0 is not None: self.ang=abs(door0.to_shut)
        c,h=white_mug(P)
        if c is None:
            c=np.array(min(s.find_objects(),key=lambda o:abs(o.size-[.12,.095,.113]).sum()+abs(o.color[0]-o.color[2])*.002).center[:2])
        if h is None: h=HP
        yc,yh=yellow_mug(P,c)
        print(self.front,self.lw,self.hinge,self.ang,c,h,yc,yh)
        if yc is not None and np.linalg.norm(yc-self.hinge)<.335: self.clear_yellow(yc,yh,c)
        else: self.go([c[0],c[1]+.1,1.16],0.,tol=.03)
        grips=0
        for k in range(7):
            if self.left()<130: break
            P=self.look(); c2,h2=white_mug(P,c,.12)
            if c2 is None and k: c2,h2=white_mug(P)
            if c2 is not None:
                c=c2
                if h2 is not None: h=h2
            print('white',c2,h2)
            if abs(wrap(h+HP))>.6:
                c,h=self.turn_white(c,h); continue
            ok=self.grip_handle(c,h,grips); grips+=1
            if ok and self.insert(): break
            s.set_gripper_position(.05); self.rise(1.07)
        self.home()
        self.shut(door0)


def cloud(frames):
    P=np.vstack([f.points().reshape(-1,3) for f in frames]); P=P[np.isfinite(P).all(1)]
    return P[(P[:,2]>TABLE+.004)&(P[:,2]<1.3)&(P[:,0]>-.45)&(abs(P[:,1])<.55)]


def orient(yaw,pitch): return Rot.from_euler('z',yaw)*Rot.from_euler('y',-pitch)*Rot.from_euler('x',np.pi)


def u2(a): return np.array([np.cos(a),np.sin(a)])


def wrap(a): return (a+np.pi)%(2*np.pi)-np.pi


def white_mug(P,near=None,within=.09):
    m=(P[:,2]>1.008)&(P[:,2]<1.017)&(P[:,1]<.2)
    if near is not None: m&=np.linalg.norm(P[:,:2]-near,axis=1)<within
    c=ring(P[m,:2],.0455)
    return (None,None) if c is None else (c,handle_dir(P,c))


def held_pose(P,tip,R,base_t,R_t):
    """Mug's base and rotation now. base_t, R_t: in the tool frame as gripped. Returns base, rotation, points fitted."""
    def pose(v):
        S=R*Rot.from_rotvec(v[:3]); return tip+R.apply(v[3:])+S.apply(base_t),S*R_t
    b0,M0=pose(np.zeros(6))
    T=R.inv().apply(P-tip)
    Q=P[(np.linalg.norm(P-b0-M0.apply([0,0,.056]),axis=1)<.115)&(T[:,2]>-.025)&(np.linalg.norm(T,axis=1)>.026)
        &~((T[:,2]<.012)&(abs(T[:,0])<.016))]
    if len(Q)<60: return b0,M0,0
    Q=Q[np.unique(np.round(Q/.004),axis=0,return_index=True)[1]]; Q=Q[::max(1,len(Q)//700)]
    def dist(v):
        b,M=pose(v); L=M.inv().apply(Q-b); return prof_dist(np.hypot(L[:,0],L[:,1]),L[:,2])
    def res(v): return np.r_[np.sqrt(np.log1p((dist(v)/.003)**2)+1e-6),v[:3]*[8,2,8],v[3:]/.002]
    best=min((least_squares(res,np.array([0,a,0,0,0,0.]),x_scale=[.1]*3+[.005]*3,max_nfev=30) for a in(0,-.3,-.65)),key=lambda r:r.cost)
    n=int((dist(best.x)<.004).sum())
    if n<80 or n<.4*len(Q): return b0,M0,0
    return (*pose(best.x),n)


def extent(b,M):
    a=np.linspace(0,2*np.pi,24,endpoint=False)
    z=(M.apply(np.vstack([np.c_[r*np.cos(a),r*np.sin(a),np.full(24,h)] for r,h in[(.028,0),(.041,.025),(.048,.113)]]))+b)[:,2]
    return z.min(),z.max()


def oven(P):
    x,y,z=P.T
    def med(v,d): return float(np.median(v)) if len(v)>8 else d
    front=med(y[(z>1.09)&(z<1.104)&(x>-.1)&(x<.04)&(y>.2)],.265)
    left=med(x[(z>.96)&(z<1.07)&(y>front+.008)&(y<front+.06)&(x<-.05)],-.145)
    hinge=np.array([left-.03,front])
    w=P[(z>1.095)&(z<1.112)&(y<front-.08)&(x<.03)][:,:2]-hinge
    w=w[np.linalg.norm(w,axis=1)<.27]
    ang=float(np.percentile(np.arctan2(-w[:,1],w[:,0]),3)) if len(w)>20 else 1.4
    return front,left,hinge,ang


def yellow_mug(P,white):
    m=(P[:,2]>1.0)&(P[:,2]<1.008)&(P[:,1]<.2)&(np.linalg.norm(P[:,:2]-white,axis=1)>.06)
    c=ring(P[m,:2],.048)
    return (None,None) if c is None else (c,handle_dir(P,c))


def ring(p,R):
    """Middle of the best covered circle of radius R among xy points p, or None."""
    if len(p)<15: return None
    p=p[np.unique(np.round(p/.002),axis=0,return_index=True)[1]]
    rng=np.random.default_rng(0); best=(0,None)
    for a in p[rng.integers(len(p),size=250)]:
        d=np.linalg.norm(p-a,axis=1); k=np.flatnonzero((d>.03)&(d<1.8*R))
        if not len(k): continue
        j=rng.choice(k); v=(p[j]-a)/d[j]
        for sg in(1,-1):
            c=(a+p[j])/2+sg*np.sqrt(R*R-d[j]**2/4)*np.array([-v[1],v[0]])
            w=p-c; w=w[abs(np.linalg.norm(w,axis=1)-R)<.0035]
            n=len(np.unique(np.floor(np.arctan2(w[:,1],w[:,0])/(np.pi/18))))
            if n>best[0]: best=(n,c)
    n,c=best
    if n<16: return None
    for _ in range(2):
        q=p[abs(np.linalg.norm(p-c,axis=1)-R)<.005]
        c=least_squares(lambda c:np.linalg.norm(q-c,axis=1)-R,c).x
    return c


def handle_dir(P,c):
    w=P[:,:2]-c; r=np.linalg.norm(w,axis=1)
    w=w[(r>.057)&(r<.086)&(P[:,2]>.92)&(P[:,2]<.993)]
    if len(w)<6: return None
    a=np.arctan2(w[:,1],w[:,0]); g=np.linspace(-np.pi,np.pi,72,endpoint=False)
    b=g[np.argmax([(abs(wrap(a-x))<.17).sum() for x in g])]
    for _ in range(2):
        k=abs(wrap(a-b))<.33
        b+=np.mean(np.percentile(w[k]@u2(b+HP),[3,97]))/.068
    return float(wrap(b))


def prof_dist(r,z):
    q=np.c_[r,z][:,None]-PROF[:-1]; d=np.diff(PROF,axis=0)
    t=np.clip((q*d).sum(2)/(d*d).sum(1),0,1)
    return np.linalg.norm(q-t[...,None]*d,axis=2).min(1)


def policy(app: Dimos) -> None:
    Job(app).run()
