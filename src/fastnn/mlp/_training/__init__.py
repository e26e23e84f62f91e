"""`train(Setup(settings, data, state), hooks)` gives a `Result`, and sees no estimator."""
