"""What kind of thing a goal is. The methods take goals [n, size], as NumPy arrays or as tensors."""
