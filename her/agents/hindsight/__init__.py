"""Actor-critics with hindsight: ddpg-her, td3, sac, tqc and users' own."""
