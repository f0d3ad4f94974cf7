"""Vector columns, and the embeddings of text columns: a Gaussian for each class, with one shared covariance."""
