"""Online conversion of raw input features to the features and statistics that learners use."""
