"""What the stages that run a network have in common. Nothing here imports torch until a network is needed.

`catalogue` lists the pretrained models, `store` installs them, and `running` loads them. `framing` prepares a network's
input, `backbone` converts its output to a local model, and `feed_forward` joins the two in a base class for adapters.
"""
