"""Adam for the rows of a table that a step read, with the time since their last update made up.

A row's state is a saved format. It is two pairs: the second moment with the step of the last
update, and the table's `log_decay` in that step.
"""

from typing import NamedTuple

from tfrs_logq._frameworks import Array, xp

STATE_SHAPE = (2, 2)


class Step(NamedTuple):
    number: Array  # from 1
    rate: Array  # with the bias correction
    # [2]: the sum of `log(1 - rate * weight_decay)` up to this step, and what rounding left out.
    log_decay: Array
    beta_2: float
    epsilon: float


def decayed_further(log_decay: Array, share: Array) -> Array:
    """By Kahan's summation. After millions of steps, one float32 would round a step's part away."""
    total, rest = log_decay[:1], log_decay[1:] + xp.log1p(-share)
    new_total = total + rest
    return xp.concat([new_total, rest - (new_total - total)], 0)


def updated(rows: Array, state: Array, gradient: Array, step: Step) -> tuple[Array, Array]:
    """The new [R, D] rows, and their new state. A row whose gradient is zero stays as it is."""
    moment, last_step, log_decay = state[:, 0, 0], state[:, 0, 1], state[:, 1]
    mean_square = xp.sum(gradient * gradient, 1) / int(rows.shape[1])
    # A user may have set the count of steps back, to restart a schedule.
    fading = step.beta_2 ** xp.maximum(step.number - last_step, 1)
    moment = fading * moment + (1 - step.beta_2) * mean_square
    is_moved = xp.not_equal(xp.sum(abs(gradient), 1), 0)
    decay_factor = xp.where(is_moved, xp.exp(xp.sum(step.log_decay - log_decay, 1)), 1)
    row_rate = step.rate / (moment**0.5 + step.epsilon)
    step_and_decay = xp.concat([xp.reshape(step.number, [1]), step.log_decay], 0)
    step_and_decay = xp.broadcast_to(step_and_decay, [xp.size(state), 3])
    new_state = xp.reshape(xp.concat([moment[:, None], step_and_decay], 1), [-1, *STATE_SHAPE])
    new_state = xp.where(is_moved[:, None, None], new_state, state)
    return decay_factor[:, None] * rows - row_rate[:, None] * gradient, new_state
