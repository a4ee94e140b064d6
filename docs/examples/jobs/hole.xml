<!-- The small arm, and a block with a square hole of 23 mm. -->
<mujoco>
  <include file="arm.xml"/>
  <worldbody>
    <body name="block" pos="0.23 0.08 0">
      <geom type="box" size="0.01 0.0315 0.0125" pos="-0.0215 0 0.0125" rgba="0.25 0.45 0.75 1"/>
      <geom type="box" size="0.0115 0.01 0.0125" pos="0 -0.0215 0.0125" rgba="0.25 0.45 0.75 1"/>
      <geom type="box" size="0.01 0.0315 0.0125" pos="0.0215 0 0.0125" rgba="0.25 0.45 0.75 1"/>
      <geom type="box" size="0.0115 0.01 0.0125" pos="0 0.0215 0.0125" rgba="0.25 0.45 0.75 1"/>
    </body>
  </worldbody>
</mujoco>
