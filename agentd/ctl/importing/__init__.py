"""`agentctl home import`: finding a person's own set-up, with their own rights."""
