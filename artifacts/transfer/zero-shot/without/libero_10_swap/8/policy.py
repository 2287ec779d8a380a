import numpy as np
from dimos_runtime import Dimos
from scipy.cluster.hierarchy import fclusterdata
from scipy.spatial.transform import Rotation as Rot

WR = 'robot0_eye_in_hand'
TZ = 0.9
UP = np.array([0.0, 0.0, 1.0])
H = 0.1535


class Job:
    def __init__(s,app): s.app=app; s.k=app.skills; s.mode='handle'; s.miss=0
    def left(s): return 520-s.app.Robot.tick()
    def pose(s):
        r=s.app.Robot.sense(); return np.array(r['eef_position'],float),Rot.from_quat(np.array(r['eef_quaternion'],float))
    def gap(s): return float(np.ravel(s.app.Robot.sense()['gripper_opening'])[0])
    def frames(s): return [s.app.Camera.capture(c) for c in ('agentview',WR)]
    def go(s,p,R,tol,opening=None):
        r=s.k.move_to_pose(np.array(p,float),quaternion=R.as_quat(),tolerance=tol,opening=opening)
        if not r.reached:
            print('move',r.stopped,r.why,r.position_error)
            if r.position_error>max(.012,tol) and r.stopped!='contact': s.glide(p,R,0,max(tol,.006),20)
        return r
    def glide(s,p,R,grip,tol,n,vmax=.9):
        a=np.zeros(6)
        for _ in range(n):
            x,Q=s.pose(); e=p-x; w=(R*Q.inv()).as_rotvec(); le,lw=np.linalg.norm(e),np.linalg.norm(w)
            if (le<tol and lw<.1) or s.left()<2: break
            u=e/.035; u*=min(1,vmax/max(np.linalg.norm(u),1e-9))
            v=w/.4; v*=min(1,.55/max(np.linalg.norm(v),1e-9))
            a+=np.clip(np.r_[u,v]-a,-.2,.2); s.app.Robot.step(np.r_[a,grip])
    def rise(s,z):
        x,Q=s.pose()
        if x[2]<z-.015: s.go([x[0],x[1],z],Q,.015)
    def held(s,bt,nt,mode):
        x,Q=s.pose(); b=x+Q.apply(bt); n=Q.apply(nt)
        if mode!='handle': return bt,nt,False
        try: m=lid_pose(cloud([s.app.Camera.capture(WR)])[0],b,n,x,Q.as_matrix())
        except Exception as e: print('lid',e); m=None
        if m is None: print('no lid'); return bt,nt,False
        g=x-m[0]; h=g@m[1]; r=np.linalg.norm(g-h*m[1])
        print('held',m,h,r)
        if not(.095<h<.145 and .045<r<.09): return bt,nt,False
        return Q.inv().apply(m[0]-x),Q.inv().apply(m[1]),True
    def release(s,yaw):
        s.k.set_gripper_position(.045)
        x,Q=s.pose()
        s.go(x+[-.025*np.cos(yaw),-.025*np.sin(yaw),.085],Q,.02)
    def transfer(s,pot,goal,others):
        base=pot['base'].copy(); yaw=pot['yaw'] if pot['yaw'] is not None else np.pi/2
        mode=s.mode
        if yaw<-1.9 or yaw>2.9: mode='knob'
        def plan():
            if mode=='handle':
                return base+[-.066*np.cos(yaw),-.066*np.sin(yaw),.118-.004*min(s.miss,1)],handR(yaw,.4)
            return base+[0,0,.148],handR(0,.45)
        g,R=plan(); hov=g+[0,0,.07]
        x,Q=s.pose()
        if np.linalg.norm(x[:2]-g[:2])>.05:
            s.rise(TZ+.21)
            if any(o[2]>TZ+.015 and segdist(o[:2],x[:2],g[:2])<.06 for o in others): s.rise(TZ+.24)
        s.go(hov,R,.01,.055)
        for p in find_pots([s.app.Camera.capture(WR)]):
            if np.linalg.norm(p['base']-base)<.02:
                base=p['base']
                if p['yaw'] is not None and (pot['yaw'] is None or abs(p['yaw']-yaw)<.4): yaw=p['yaw']
                print('refined',p)
        g,R=plan()
        s.go(g,R,.003)
        s.k.close_gripper()
        for _ in range(3): s.app.Robot.step([0,0,0,0,0,0,1])
        print('closed',s.gap(),s.pose()[0]-g,s.left())
        def missed():
            s.miss+=1
            if mode=='knob': s.mode='handle'
            elif s.miss>=2: s.mode='knob'
            s.release(yaw); return False
        if s.gap()<.003: return missed()
        x0,Q0=s.pose(); bt=Q0.inv().apply(base-x0); nt=Q0.inv().apply(UP)
        bt,nt,_=s.held(bt,nt,mode)
        s.glide(x0+[0,0,.075],Q0,1,.02,22,.7)
        if s.gap()<.003: return missed()
        bt,nt,ok=s.held(bt,nt,mode)
        x,Q=s.pose()
        if ok and Q.apply(nt)[2]<np.cos(.6) and s.left()>170:
            s.glide(x0,Q0,1,.005,25,.4); s.mode='knob'; s.release(yaw); return False
        py=float(np.clip(np.arctan2(goal[1],goal[0]+.66),-.35,.35))*.3
        Rp=handR(py,.4 if mode=='handle' else .45)
        def target():
            Rf=align(Rp.apply(nt),UP,.5)*Rp
            return goal-Rf.apply(bt),Rf
        t,Rf=target(); lift=.06
        if any(segdist(o[:2],base[:2],goal[:2])<(.08 if o[2]>TZ+.015 else .15) for o in others):
            lift=max(o[2] for o in others)+H+.025-goal[2]
            s.glide(np.r_[x[:2],t[2]+lift],Q0,1,.02,25)
        else:
            s.glide(np.r_[x[:2],max(x[2],t[2]+.05)],Q0,1,.02,8)
        # come in from the free side of a pot that is there already
        side=np.zeros(3)
        for o in others:
            d=goal[:2]-o[:2]
            if np.linalg.norm(d)<.13: side[:2]=.02*d/np.linalg.norm(d)
        s.glide(t+side+[0,0,lift],Rf,1,.015,65)
        if s.gap()<.003:
            s.miss+=1; s.k.set_gripper_position(.05); return False
        bt,nt,_=s.held(bt,nt,mode); t,Rf=target()
        s.go(t+[0,0,.025],Rf,.005)
        bt,nt,_=s.held(bt,nt,mode); t,Rf=target()
        x,Q=s.pose()
        if (Rf*Q.inv()).magnitude()>.1 or np.linalg.norm((t-x)[:2])>.012:
            s.go(t+[0,0,.018],Rf,.005); bt,nt,_=s.held(bt,nt,mode); x,Q=s.pose()
        d=goal-(x+Q.apply(bt)); d[:2]=np.clip(d[:2],-.012,.012); d[2]-=.003
        r=s.k.move_linear(d,speed=.1,tolerance=.004)
        print('down',r.reached,r.position_error,s.left())
        s.release(py)
        return True
    def run(s):
        fr=s.frames(); B=find_burner(fr[:1]); pots=find_pots(fr)[:2]
        if B is None:
            o=max(s.k.find_objects(),key=lambda o:o.size[0]*o.size[1]); B=np.array([o.center[0]+.05,o.center[1],TZ+.03])
        print(B,pots)
        def on(b): return np.abs(b[:2]-B[:2]).max()<.068 and b[2]>TZ+.015
        placed=[]
        for it in range(7):
            if s.left()<40: break
            if it:
                fr=s.frames(); pots=find_pots(fr)[:2]; print('see',pots,s.left())
            done=[p['base'] for p in pots if on(p['base'])]; todo=[p for p in pots if not on(p['base'])]
            if not done and placed and len(pots)<2: done=placed[:1]
            if not todo:
                s.k.wait(.4)
                x,Q=s.pose(); s.go([-.15,0,1.2],handR(0,0),.03)
                pots=find_pots(s.frames())[:2]
                if any(not on(p['base']) for p in pots): placed=[]; continue
                if len(pots)==2:
                    todo=[max(pots,key=lambda p:np.abs(p['base'][:2]-B[:2]-[.012,0]).max())]
                    done=[p['base'] for p in pots if p is not todo[0]]
                else:
                    obs=[o for o in s.k.find_objects() if .09<o.size[0]<.2 and o.size[1]>.045 and o.size[2]>.05 and np.abs(o.center[:2]-B[:2]).max()>.07 and np.mean(o.color)>65]
                    if not obs: break
                    if s.k.pick(obs[0]).holding:
                        y=B[1]-(.048*np.sign(pots[0]['base'][1]-B[1]) if pots else .045)
                        s.k.place([B[0]-.025,y],yaw=0.)
                    continue
            # first the one nearest the stove
            todo.sort(key=lambda p:np.linalg.norm(p['base'][:2]-B[:2])); pot=todo[0]
            if done:
                dy=done[0][1]-B[1]; sg=-1 if dy>0 else 1
                goal=B+[-.018,sg*np.clip(.093-abs(dy),.035,.062),0]
            else:
                ref=todo[1]['base'][1] if len(todo)>1 else B[1]
                goal=B+[-.008,.046 if pot['base'][1]>ref else -.046,0]
            others=done+[p['base'] for p in todo[1:]]
            try:
                if s.transfer(pot,goal,others): placed.append(goal)
            except Exception as e:
                print('error',repr(e)); s.k.open_gripper(); s.rise(TZ+.25)


def lid_pose(P,base,n0,tool,R):
    """base point and axis of the held pot, from wrist points"""
    c=base+.132*n0
    p=P[(np.linalg.norm(P-c,axis=1)<.07)&((P-tool)@R[:,0]>.022)]
    if len(p)<300: return None
    p=p[::len(p)//3000+1]; rng=np.random.default_rng(0); best=None
    for _ in range(120):
        a=p[rng.choice(len(p),3,replace=False)]; n=np.cross(a[1]-a[0],a[2]-a[0]); L=np.linalg.norm(n)
        if L<1e-5: continue
        n=n/L*np.sign(n@n0)
        if n@n0<.45: continue
        i=abs((p-a[0])@n)<.005
        if best is None or i.sum()>best[0]: best=(i.sum(),n,i)
    if best is None or best[0]<150: return None
    n=best[1]; c=p[best[2]].mean(0)
    for _ in range(4):
        d=p-c; z=d@n; r=np.linalg.norm(d-z[:,None]*n,axis=1)
        k=(r<.028)&(z>.01)&(z<.035)
        if k.sum()<6: return None
        k&=z>z[k].max()-.004; top=p[k].mean(0)
        d=p-top; z=d@n; e1=np.cross(n,R[:,1]); e1/=np.linalg.norm(e1); e2=np.cross(n,e1)
        x,y=d@e1,d@e2; r=np.hypot(x,y); m=(r>.012)&(r<.032)&(z<-.008)&(z>-.036)
        if m.sum()<60: return None
        s=np.linalg.lstsq(np.c_[x,y,np.ones(len(x)),r][m],z[m],rcond=None)[0]
        n=n-s[0]*e1-s[1]*e2; n/=np.linalg.norm(n); c=top-.021*n
    return top-H*n,n


def cloud(frames):
    P=np.concatenate([f.points().reshape(-1,3) for f in frames]); C=np.concatenate([f.rgb.reshape(-1,3) for f in frames]).astype(float)
    m=np.isfinite(P).all(1); return P[m],C[m]


def find_pots(frames):
    P,C=cloud(frames)
    m=(P[:,2]>TZ+.09)&(P[:,2]<TZ+.2)&(P[:,0]>-.42)&(P[:,0]<.4)&(abs(P[:,1])<.55)
    P,C=P[m],C[m]; dark=C.max(1)<105; bright=C.min(1)>150
    K=P[dark&(P[:,2]>TZ+.143)]
    out=[]
    if len(K)<2: return out
    K=K[np.unique(np.round(K/.002),axis=0,return_index=True)[1]]
    K=K[::len(K)//2000+1]
    if len(K)<2: return out
    lab=fclusterdata(K,.008,'distance')
    for l in np.unique(lab):
        k=K[lab==l]; top=k[:,2].max(); k=k[k[:,2]>top-.004]
        if np.ptp(k[:,:2],axis=0).max()>.026: continue
        c=(k[:,:2].min(0)+k[:,:2].max(0))/2
        d=P[:,:2]-c; r=np.linalg.norm(d,axis=1); dz=top-P[:,2]
        lid=bright&(r<.033)&(dz>.011)&(dz<.031)
        if lid.sum()<40 or np.linalg.norm(d[lid].mean(0))>.02: continue
        h=dark&(r>.06)&(r<.09)&(dz>.017)&(dz<.045)
        yaw=None
        if h.sum()>=4:
            u=d[h]/r[h,None]; s=u[::len(u)//200+1]
            b=s[np.argmax((s@u.T>.97).sum(1))]; v=u[u@b>.96].mean(0)
            yaw=float(np.arctan2(-v[1],-v[0]))
        out.append(dict(base=np.array([c[0],c[1],top-H]),yaw=yaw,n=int(lid.sum())))
    out.sort(key=lambda p:-p['n']); res=[]
    for p in out:
        if all(np.linalg.norm(p['base'][:2]-q['base'][:2])>.05 for q in res): res.append(p)
    return res


def handR(yaw,pitch):
    return Rot.from_euler('z',yaw)*Rot.from_euler('y',-pitch)*Rot.from_euler('x',np.pi)


def segdist(p,a,b):
    d=b-a; t=np.clip((p-a)@d/max(d@d,1e-9),0,1); return np.linalg.norm(p-a-t*d)


def align(a,b,cap=9.):
    v=np.cross(a,b); s=np.linalg.norm(v)
    if s<1e-6: return Rot.identity()
    return Rot.from_rotvec(v/s*min(cap,np.arctan2(s,a@b)))


def find_burner(frames):
    P,C=cloud(frames)
    m=(C[:,0]>170)&(C[:,1]<70)&(C[:,2]<70)&(P[:,2]>TZ+.015)&(P[:,2]<TZ+.05)
    if m.sum()<15: return None
    p=P[m]; p=p[np.linalg.norm(p[:,:2]-np.median(p[:,:2],0),axis=1)<.085]
    c=(p.min(0)+p.max(0))/2
    if np.ptp(p[:,0])<.09: c[0]=p[:,0].min()+.051
    c[2]=np.median(p[:,2])+.002; return c


def policy(app: Dimos) -> None:
    try: Job(app).run()
    except Exception as e: print('error',repr(e))
