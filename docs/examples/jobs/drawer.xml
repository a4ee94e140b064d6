<!-- The small arm, and a drawer that slides out by 12 cm. -->
<mujoco>
  <include file="arm.xml"/>
  <worldbody>
    <body name="cabinet" pos="0.24 0.17 0">
      <geom type="box" size="0.075 0.06 0.003" pos="0 0 0.046" rgba="0.6 0.42 0.25 1"/>
      <geom type="box" size="0.003 0.06 0.022" pos="-0.072 0 0.022" rgba="0.6 0.42 0.25 1"/>
      <geom type="box" size="0.003 0.06 0.022" pos="0.072 0 0.022" rgba="0.6 0.42 0.25 1"/>
      <body name="drawer" pos="0 0 0.004">
        <joint name="drawer" type="slide" axis="0 -1 0" range="0 0.12" damping="3" frictionloss="0.5"/>
        <geom type="box" size="0.06 0.055 0.002" pos="0 0 0.002" rgba="0.25 0.45 0.75 1"/>
        <geom type="box" size="0.003 0.061 0.015" pos="-0.063 0 0.015" rgba="0.25 0.45 0.75 1"/>
        <geom type="box" size="0.06 0.003 0.015" pos="0 -0.058 0.015" rgba="0.25 0.45 0.75 1"/>
        <geom type="box" size="0.003 0.061 0.015" pos="0.063 0 0.015" rgba="0.25 0.45 0.75 1"/>
        <geom type="box" size="0.06 0.003 0.015" pos="0 0.058 0.015" rgba="0.25 0.45 0.75 1"/>
        <geom type="box" size="0.004 0.02 0.003" pos="0 -0.08 0.008" rgba="0.25 0.45 0.75 1"/>
        <geom type="cylinder" size="0.01 0.018" pos="0 -0.1 0.024" rgba="0.85 0.3 0.2 1"/>
        <site name="knob" pos="0 -0.1 0.028" size="0.002"/>
      </body>
    </body>
  </worldbody>
</mujoco>
