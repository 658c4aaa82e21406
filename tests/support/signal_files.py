"""Regulation signal files."""

import numpy as np
import pandas as pd

from support.factories import make_downsampled_signal


def write_signal_file(directory, hours):
    """Write a signal with a period of 10 s, and return the file's path as a string."""
    signal = make_downsampled_signal(hours)
    times_s = signal.period_s * np.arange(len(signal.values))
    path = directory / "signal.csv"
    pd.DataFrame({"time_s": times_s, "signal": signal.values.round(4)}).to_csv(path, index=False)
    return str(path)
