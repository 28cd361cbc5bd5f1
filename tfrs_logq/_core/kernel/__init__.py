"""Each row's log-sum-exp and its gradients, without holding all the scores. It knows no loss."""
