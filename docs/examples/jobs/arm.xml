<!-- A small arm with five joints and a parallel gripper. The other models here include it. -->
<mujoco model="small arm">
  <compiler angle="radian"/>
  <option integrator="implicitfast" timestep="0.005"/>
  <visual>
    <headlight ambient="0.4 0.4 0.4" diffuse="0.35 0.35 0.35"/>
  </visual>
  <default>
    <default class="arm">
      <joint damping="0.3" armature="0.02"/>
      <geom type="capsule" size="0.013" rgba="0.92 0.92 0.94 1"/>
      <position kp="80" dampratio="1" inheritrange="1" forcerange="-4 4"/>
    </default>
  </default>
  <worldbody>
    <light pos="0.3 -0.3 2" dir="0 0.1 -1" diffuse="0.45 0.45 0.45"/>
    <geom name="table" type="plane" size="1 1 0.1" rgba="0.75 0.72 0.66 1"/>
    <body name="base" childclass="arm">
      <geom type="cylinder" size="0.035 0.045" pos="0 0 0.045" rgba="0.25 0.27 0.3 1"/>
      <body name="turret" pos="0 0 0.125">
        <joint name="pan" axis="0 0 1" range="-1.6 1.6"/>
        <geom type="sphere" size="0.024" rgba="0.25 0.27 0.3 1"/>
        <body name="upper arm">
          <joint name="lift" axis="0 1 0" range="-1.8 0.8"/>
          <geom fromto="0 0 0 0.19 0 0"/>
          <body name="forearm" pos="0.19 0 0">
            <joint name="elbow" axis="0 1 0" range="0 2.7"/>
            <geom fromto="0 0 0 0.19 0 0"/>
            <body name="wrist" pos="0.19 0 0">
              <joint name="pitch" axis="0 1 0" range="-1 2.2"/>
              <geom fromto="0 0 0 0.02 0 0" rgba="0.25 0.27 0.3 1"/>
              <body name="hand" pos="0.04 0 0">
                <joint name="roll" axis="1 0 0" range="-2.9 2.9"/>
                <geom type="box" size="0.006 0.036 0.01" rgba="0.25 0.27 0.3 1"/>
                <site name="tip" pos="0.06 0 0" size="0.002"/>
                <body name="left finger" pos="0.038 0.003 0">
                  <joint name="left" type="slide" axis="0 1 0" range="0 0.03" armature="0.1" damping="2"/>
                  <geom type="box" size="0.03 0.003 0.009" rgba="0.95 0.7 0.15 1"/>
                </body>
                <body name="right finger" pos="0.038 -0.003 0">
                  <joint name="right" type="slide" axis="0 -1 0" range="0 0.03" armature="0.1" damping="2"/>
                  <geom type="box" size="0.03 0.003 0.009" rgba="0.95 0.7 0.15 1"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <equality>
    <joint joint1="left" joint2="right" solref="0.01 1"/>
  </equality>
  <actuator>
    <position class="arm" name="pan" joint="pan"/>
    <position class="arm" name="lift" joint="lift"/>
    <position class="arm" name="elbow" joint="elbow"/>
    <position class="arm" name="pitch" joint="pitch"/>
    <position class="arm" name="roll" joint="roll"/>
    <position class="arm" name="jaw" joint="left" kp="1500" forcerange="-40 40"/>
  </actuator>
</mujoco>
