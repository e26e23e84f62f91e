"""`train(engine, feed, hooks)` runs a call's epochs. Nothing here sees an estimator."""
