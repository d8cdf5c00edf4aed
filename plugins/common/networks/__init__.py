"""What the stages that run a network share. Nothing here imports torch until a network is needed."""
