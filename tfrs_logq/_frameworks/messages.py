"""What every back end says in the same words."""

FIRST_DERIVATIVES_ONLY = (
    "The tfrs_logq kernel has no second-order or forward-mode gradients. Call the loss on a score "
    "matrix, as `loss(labels, scores)`, to get them."
)
