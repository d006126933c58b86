"""The ops, each beside its backward rules.

    essentials    the seven ops of the first lessons; start here
    elementwise   arithmetic, and other functions of one element at a time
    products      `outer` and `linear`
    reductions    sums, means and extremes
    shapes        reshaping, transposing, stacking and splitting
    indexing      `x[key]` and its reverse
    logic         comparisons, checks and random draws, which have no slope
    losses        the squared error

The lessons need none of the rest. They are for cells and programs that people bring along.

    log_space     `softplus`, `log_sigmoid`, `logaddexp` and `logsumexp`
    contraction   `einsum`
    statistics    running sums, variances and norms
    rearranging   `flip`, `roll`, `tile`, `repeat` and `take_along_axis`
    joining       `hstack`, `vstack` and `pad`
    row_losses    cross-entropy as a sum, or for each row

In a rule, `g` is the gradient of the loss with respect to the op's output `y`. Rules ignore
broadcasting and dtypes, because the reverse pass sees to both.
"""
