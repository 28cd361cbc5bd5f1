"""What the losses, the samplers and the models know of a frequency table."""
