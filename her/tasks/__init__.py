"""Small tasks that come with her. Importing this package registers them."""

import gymnasium as gym

gym.register("her/BitFlip-v0", "her.tasks.bit_flip:with_time_limit")
gym.register("her/Catch-v0", "her.tasks.catch:Catch", max_episode_steps=11)
gym.register("her/KeyDoor-v0", "her.tasks.key_door:KeyDoor", max_episode_steps=150)
gym.register("her/Spotlight-v0", "her.tasks.spotlight:Spotlight", max_episode_steps=20)
