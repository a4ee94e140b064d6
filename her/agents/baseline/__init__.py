"""What ppo, reinforce, ddpg, dqn, hdqn and maddpg share."""
