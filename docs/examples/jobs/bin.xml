<!-- The small arm, and a bin of 11 by 13 cm. -->
<mujoco>
  <include file="arm.xml"/>
  <worldbody>
    <body name="bin" pos="0.22 0.13 0">
      <geom type="box" size="0.055 0.065 0.002" pos="0 0 0.002" rgba="0.25 0.45 0.75 1"/>
      <geom type="box" size="0.003 0.071 0.0175" pos="-0.058 0 0.0175" rgba="0.25 0.45 0.75 1"/>
      <geom type="box" size="0.055 0.003 0.0175" pos="0 -0.068 0.0175" rgba="0.25 0.45 0.75 1"/>
      <geom type="box" size="0.003 0.071 0.0175" pos="0.058 0 0.0175" rgba="0.25 0.45 0.75 1"/>
      <geom type="box" size="0.055 0.003 0.0175" pos="0 0.068 0.0175" rgba="0.25 0.45 0.75 1"/>
    </body>
  </worldbody>
</mujoco>
