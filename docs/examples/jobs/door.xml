<!-- The small arm, and a door that swings by 1.5 rad. -->
<mujoco>
  <include file="arm.xml"/>
  <worldbody>
    <body name="frame" pos="0.31 0.08 0">
      <geom type="box" size="0.008 0.008 0.03" pos="0.012 0.012 0.03" rgba="0.6 0.42 0.25 1"/>
      <body name="door">
        <joint name="door" axis="0 0 -1" range="0 1.5" damping="0.03" frictionloss="0.03" armature="0.001"/>
        <geom type="box" size="0.003 0.065 0.022" pos="0 -0.065 0.026" rgba="0.25 0.45 0.75 1"/>
        <geom type="box" size="0.02 0.004 0.003" pos="-0.02 -0.115 0.012" rgba="0.25 0.45 0.75 1"/>
        <geom type="cylinder" size="0.01 0.018" pos="-0.04 -0.115 0.028" rgba="0.85 0.3 0.2 1"/>
        <site name="knob" pos="-0.04 -0.115 0.032" size="0.002"/>
      </body>
    </body>
  </worldbody>
</mujoco>
