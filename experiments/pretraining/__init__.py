"""The parts of `pretrain.py`: public communities, pooled training, and leave-one-community-out measurements."""
