"""The functions of `np.fft`."""
