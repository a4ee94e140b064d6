"""What the algorithms outside the hindsight core share: a cycle of whole episodes, optimisers and losses."""
