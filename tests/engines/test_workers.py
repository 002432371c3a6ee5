"""Ctrl-C while statements run side by side."""

import os
import signal
import threading
import time

import pytest

from dataraft_dbt.engines.workers import cancelled_by, side_by_side


def test_ctrl_c_cancels_the_work_where_the_system_resumes_interrupted_waits():
    cancelled, outcomes = threading.Event(), []

    def work(is_first):
        with cancelled_by(cancelled.set):
            if is_first:
                time.sleep(0.2)  # until the caller waits
                os.kill(os.getpid(), signal.SIGINT)
            outcomes.append(cancelled.wait(10))

    signal.siginterrupt(signal.SIGINT, False)  # as importing polars does
    try:
        with pytest.raises(KeyboardInterrupt):
            side_by_side(work, [False, True], 2)
    finally:
        signal.siginterrupt(signal.SIGINT, True)
    assert outcomes == [True, True]
