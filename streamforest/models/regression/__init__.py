"""What a `Model` adds to its learner in regression: target scaling and prediction intervals."""
