"""What outlives a call: variables, functions, receipts and resident tensors."""
