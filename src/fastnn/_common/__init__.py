"""What the estimators, the functions and the add-ons share."""
