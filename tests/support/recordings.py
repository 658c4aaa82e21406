"""Live recordings, written by the follower's recorder from a scripted signal and meter."""

from contextlib import closing

import numpy as np
import pandas as pd

from flexhall import Bid
from flexhall.control.controller import Decision
from flexhall.control.trace_recorder import RecordedTick, TraceRecorder
from support.factories import make_site

START = pd.Timestamp("2025-03-01T00:00:00Z")
RECORDED_BID = Bid(power_kw=12, reserve_kw=2)


def record_trace(
    directory,
    is_valid,
    site=None,
    bid=RECORDED_BID,
    period_s=120,
    skipped_ticks=(),
    is_applied=True,
):
    """Record perfect tracking. In an invalid tick, the inputs repeat and the caps are lifted."""
    recorder = TraceRecorder(
        directory,
        site or make_site(),
        period_s,
        START.timestamp(),
        is_metered=True,
        is_applied=is_applied,
    )
    signal = 0.0
    with closing(recorder):
        for tick, is_tick_valid in enumerate(is_valid):
            signal = round(np.sin(tick), 2) if is_tick_valid else signal
            cap_w = np.array([300.0 if is_tick_valid else 400.0])
            decision = Decision([], [], np.zeros(0), 0, cap_w, np.array([30.0]), model_kw=12)
            power_kw = bid.power_kw - bid.reserve_kw * signal
            time_s = START.timestamp() + tick * period_s
            if tick not in skipped_ticks:
                recorded_tick = RecordedTick(time_s, signal, power_kw, is_tick_valid, decision)
                recorder.record_tick(bid, recorded_tick)
