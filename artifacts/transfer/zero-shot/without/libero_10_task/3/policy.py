import numpy as np
from dimos_runtime import Dimos
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation as Rot

DOWN90 = Rot.__new__(Rot)
BL = 0.158
CAMS = ('agentview', 'robot0_eye_in_hand')
RB = 0.021


def run(app):
    B=Bot(app); P,C=B.look()
    D=measure(P,C,B.k.find_handles()); print(D)
    c=find_cork(P,C,D['face']-.04)
    if c is None:
        o=min(B.k.find_objects(),key=lambda o:abs(o.size[2]-BL)+abs(o.size[0]-.043))
        c=np.array([o.center[0],o.center[1],o.top])
    for attempt in range(3):
        print('cork',c)
        done=False
        if c is not None:
            L=grab(B,c)
            done=L is not None and lay(B,D,L)
        else:
            try: done=rescue(B,D)
            except Exception as e: print(e)
        if B.left()<230 and done or B.left()<150: break
        if not done: B.go([D['hx']-.2,.02,1.19],DOWN90,.02,opening=.07)
        P,C=B.look(); c=find_cork(P,C,D['face']-.04)
        if done and (c is None or c[2]<1.072): break
    for i in range(3):
        P,C=B.look(); D['panel']=panel_now(P,D)
        q=sticking_out(P,C,D); print('out',len(q),D['panel'],B.left())
        if len(q)<4 or B.left()<165: break
        nudge(B,D,q)
    shut(B,D)


class Bot:
    def __init__(s,app): s.app=app; s.k=app.skills
    def pose(s):
        r=s.app.Robot.sense(); return np.array(r['eef_position'],float),Rot.from_quat(r['eef_quaternion'])
    def gap(s): return float(np.ravel(s.app.Robot.sense()['gripper_opening'])[0])
    def left(s): return 520-s.app.Robot.tick()
    def look(s,n=2): return cloud([s.app.Camera.capture(c) for c in CAMS[:n]])
    def step(s,p,R,g,gain=1.5):
        p0,R0=s.pose(); d=(np.array(p)-p0)*gain/.05; d/=max(1,abs(d).max())
        w=(R*R0.inv()).as_rotvec()*1.5/.5; w/=max(1,abs(w).max())
        s.app.Robot.step(np.r_[d,w,g])
    def glide(s,p,R,g,n,hold=0):
        p0,R0=s.pose(); w=(R*R0.inv()).as_rotvec(); p=np.array(p,float)
        for i in range(1,n+1+hold):
            t=min(1,i/n); s.step(p0+t*(p-p0),Rot.from_rotvec(w*t)*R0,g)
    def go(s,p,R,tol=.004,opening=None):
        r=s.k.move_to_pose(np.array(p,float),quaternion=R.as_quat(),tolerance=tol,opening=opening)
        print('go',np.round(p,3),r.reached,round(r.position_error,4),r.ticks,r.why); return r


def measure(P,C,handles):
    hs=[h for h in handles if h.outward[1]<-.8 and h.center[1]>-.02]
    low=[h for h in hs if h.center[2]<.975]; up=[h for h in hs if h.center[2]>.99]
    if up: hx=np.mean([h.center[0] for h in up]); face=np.mean([h.center[1] for h in up])+.025
    else:
        q=P[box(P,(-.2,.1,1.12),(.25,.5,1.135))]
        hx=np.percentile(q[:,0],99)-.131; face=np.percentile(q[:,1],1)+.002
    if low: panel=max(low,key=lambda h:h.confidence).center[1]+.025
    else:
        q=P[box(P,(hx-.05,0,.97),(hx+.1,face-.02,.99))]
        panel=np.percentile(q[:,1],3) if len(q)>10 else face-.15
    q=P[box(P,(hx+.08,panel+.03,.935),(hx+.15,face-.03,.972))]
    xf=np.median(q[:,0])-.006 if len(q)>20 else hx+.109
    return dict(hx=hx,face=face,panel=panel,xf=xf,xb=xf-.206,floor=.924,wall=.984)


def find_cork(P,C,ymax):
    m=box(P,(-.36,-.17,1.04),(.25,ymax,1.095))
    q=P[m&corky(C)]
    if len(q)<2: return None
    c=np.median(q,0)
    q=P[m&(np.hypot(*(P[:,:2]-c[:2]).T)<.018)]
    if len(q)<2: return None
    top=np.percentile(q[:,2],95); q=q[q[:,2]>top-.004]
    xy=(np.percentile(q[:,:2],3,axis=0)+np.percentile(q[:,:2],97,axis=0))/2
    return np.array([xy[0],xy[1],top])


def grab(B,c):
    p,_=B.pose()
    B.go([c[0],c[1],c[2]+.045],DOWN90,.006,opening=.06)
    g=np.array([c[0],c[1],c[2]-.024])
    B.go(g,DOWN90,.002)
    B.k.close_gripper()
    p,_=B.pose(); L=BL-(c[2]-p[2])
    if B.gap()<.006:
        B.go(g+[0,0,.11],DOWN90,.015,opening=.07); return None
    B.glide([p[0],p[1],max(p[2]+.04,1.02+L)],DOWN90,1,14,3)
    if B.gap()<.006:
        B.k.open_gripper(); return None
    return L


def lay(B,D,L):
    az=np.radians(7); t0=np.radians(38); t1=np.radians(52)
    def axis(t): return np.array([np.sin(t)*np.cos(az),np.sin(t)*np.sin(az),-np.cos(t)])
    R=rz(az)*Rot.from_rotvec([0,-t0,0])*DOWN90
    yb=D['face']-.073
    a=axis(t0)
    hover=np.array([D['xf']-.035,yb,1.025])-L*a
    B.glide(hover,R,1,30,3); B.go(hover,R,.005)
    if B.gap()<.006: return False
    p,Rn=B.pose(); a=Rn.apply([0,0,1])
    try: f=fit_axis(*B.look(1),p,a,L,D['face']-.012)
    except Exception as e: print(e); f=None
    print('axis',a,L,f)
    if f is not None and f[0]@a>.88 and abs(f[1]-L)<.025:
        if f[0]@a<.998: a=f[0]
        if f[1]-L>.006: L=f[1]
    a=(R*Rn.inv()).apply(a); t=np.arccos(-a[2])
    base=np.array([D['xf']-RB*np.cos(t)-.012,yb,D['floor']+RB*np.sin(t)+.006])
    tool=base-L*a
    tool[1]=np.clip(tool[1],D['panel']+.035,D['face']-.078)
    B.glide([tool[0],tool[1],tool[2]+.005],R,1,16,2); B.go(tool,R,.004)
    # slide the base into the corner of floor and wall, and lean the bottle further
    t1=max(t1,t)
    B.glide(tool+[.014,0,-.004],R,1,6,3)
    end=np.array([D['xf']-RB*np.cos(t1)+.003,yb,D['floor']+RB*np.sin(t1)-.002])-L*axis(t1); end[1]=tool[1]
    B.glide(end,R,1,12,6)
    p,_=B.pose(); print('release',p,end,B.gap())
    p=p+[0,0,.001]
    for i in range(12): B.step(p,R,-1)
    q=p-.06*axis(t0)+[0,0,.005]
    B.glide(q,R,-1,7,3)
    B.glide([D['hx']-.07,D['face']-.11,1.17],DOWN90,-1,14,4)
    return True


def rescue(B,D):
    # the bottle lies on the table: leave it to the skills
    obs=[o for o in B.k.find_objects() if .11<o.size[0]<.19 and o.size[1]<.07 and max(o.color)<70 and o.center[1]<D['panel']+.3]
    if not obs: return False
    o=min(obs,key=lambda o:abs(o.size[0]-BL))
    if D['xb']<o.center[0]<D['xf'] and o.center[1]>D['panel']: return True
    if not B.k.pick(o).holding: return False
    B.k.place(np.array([(D['xf']+D['xb'])/2,D['panel']+.04]),yaw=0.0)
    B.go([D['hx']-.07,D['face']-.11,1.17],DOWN90,.02)
    return True


DOWN90.__setstate__((np.array([[0.7071067811865476, 0.7071067811865475, 0.0, 0.0]]), True))


def panel_now(P,D):
    q=P[box(P,(D['hx']-.07,D['panel']-.03,.978),(D['hx']+.1,D['face']-.01,.987))]
    return float(np.percentile(q[:,1],4)) if len(q)>25 else D['panel']


def sticking_out(P,C,D):
    m=box(P,(D['xb']-.07,D['panel']-.02,D['wall']+.004),(D['xf']+.05,D['face']-.04,1.11))
    m|=box(P,(D['xb']-.07,D['face']-.04,D['wall']+.004),(D['hx']-.055,D['face']-.008,1.11))
    return P[m]


def nudge(B,D,q):
    tip=q[q[:,0]<q[:,0].min()+.015]; x=tip[:,0].min(); y=np.median(tip[:,1])
    z=D['wall']+.012
    if x<D['xb']+.008:
        y=min(y,D['face']-.04)
        s=np.array([x-.028,y,z]); e=np.array([D['xb']+.001,y,z])
    elif q[:,1].min()<D['panel']+.02:
        tip=q[q[:,1]<q[:,1].min()+.015]
        s=np.array([np.median(tip[:,0]),tip[:,1].min()-.025,z+.002]); e=np.array([s[0],D['panel']+.028,z+.002])
    else:
        tip=q[q[:,2]>q[:,2].max()-.015].mean(0); sg=1 if tip[0]<D['hx'] else -1
        y=min(tip[1],D['face']-.075)
        s=np.array([tip[0]-sg*.035,y,max(z,tip[2]-.012)]); e=s+[sg*.08,0,0]
    B.go([s[0],s[1],max(1.06,q[:,2].max()+.03)],DOWN90,.008,opening=0.0)
    B.go(s,DOWN90,.003)
    B.glide(e,DOWN90,1,10,5)
    B.glide([e[0]-.005,e[1],1.08],DOWN90,1,6)
    B.glide([D['hx']-.07,D['face']-.11,1.17],DOWN90,1,8,3)


def shut(B,D):
    x=D['hx']; R1=Rot.from_rotvec([np.radians(15),0,0])*DOWN90; R2=Rot.from_rotvec([np.radians(35),0,0])*DOWN90
    panel=D['panel']
    if D['face']-panel>.085:
        B.go([x,panel-.035,1.04],R1,.012,opening=0.0)
        B.go([x,panel-.028,.974],R1,.005)
        B.glide([x,D['face']-.075,.974],R1,1,14,3)
        panel=B.pose()[0][1]+.011
        B.glide([x,panel-.06,.985],R2,1,7,2)
    else:
        B.go([x,panel-.07,1.04],R2,.012,opening=0.0)
    for k,(dx,z,ang) in enumerate([(0,.946,35),(0,.942,45),(.015,.95,42),(-.015,.944,35)]):
        if B.left()<12: return
        R2=Rot.from_rotvec([np.radians(ang),0,0])*DOWN90
        B.go([x+dx,panel-.062,z],R2,.005)
        B.glide([x+dx,D['face']-.035,z],R2,1,16 if k==0 else 8,2)
        off=np.zeros(3)
        for i in range(22):
            if B.left()<2: return
            p,_=B.pose(); off[2]=np.clip(off[2]+.3*(z-p[2]),-.015,.015)
            B.step(np.array([x+dx,p[1]+min(.035,.012+.002*i),z])+off,R2,1)
        p,_=B.pose(); print('pushed',p,D['face']-.045)
        panel=min(p[1]+.045,D['face'])


def cloud(frames):
    P=np.vstack([f.points().reshape(-1,3) for f in frames]); C=np.vstack([f.rgb.reshape(-1,3) for f in frames]).astype(float)
    k=np.isfinite(P).all(1); return P[k],C[k]


def box(P,lo,hi): return ((P>np.array(lo))&(P<np.array(hi))).all(1)


def corky(C): return (C[:,0]>110)&(C[:,0]-C[:,2]>60)


def rz(a): return Rot.from_rotvec([0,0,a])


def fit_axis(P,C,p,a,L,ymax):
    d=P-p; s=d@a; r=np.linalg.norm(d-np.outer(s,a),axis=1)
    m=(s>.04)&(s<L+.035)&(r<.065)&(C.max(1)<45)&(P[:,1]<ymax)&(P[:,2]>min(.99,p[2]-L+.01))
    d=d[m]; s=s[m]
    if len(d)<40: return None
    e1=np.cross(a,[0,1,0]); e1/=np.linalg.norm(e1); e2=np.cross(a,e1)
    end=np.percentile(s,98); body=d[s>end-.06]
    def ax(v):
        b=a+v[0]*e1+v[1]*e2; return b/np.linalg.norm(b)
    def res(v):
        b=ax(v); return np.linalg.norm(body-np.outer(body@b,b),axis=1)-.0205
    sol=min((least_squares(res,v,loss='soft_l1',f_scale=.002) for v in ([0,0],[.2,0],[-.2,0])),key=lambda o:o.cost)
    if np.median(abs(sol.fun))>.003: return None
    b=ax(sol.x)
    return b,float(np.percentile(d@b,99))


def policy(app: Dimos) -> None:
    run(app)
