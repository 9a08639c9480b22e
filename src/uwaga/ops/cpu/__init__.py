"""The tuned CPU forms: a forward pass is recorded once as a tape of kernel launches, and replayed natively."""
