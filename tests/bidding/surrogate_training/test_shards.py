import pyarrow.parquet as pq
import pytest
from support.search_methods import SAVED_DIRECTORY

import flexhall
from flexhall.bidding.surrogate_training.shards import find_shards, read_shard

SAVED_SHARD_PATH = SAVED_DIRECTORY / "samples-1" / "shard-00000.parquet"


def test_read_shard_maps_version_1_columns():
    first_row = pq.read_table(SAVED_SHARD_PATH).to_pylist()[0]

    groups = read_shard(SAVED_SHARD_PATH)

    assert [len(group.bids) for group in groups] == [8, 8]
    statistics = groups[0].signal_statistics
    assert statistics.quantile_means.tolist() == first_row["signal_levels"]
    assert statistics.window_mean_std.tolist() == first_row["signal_spread"]
    assert statistics.window_mean_p98.tolist() == first_row["signal_lean"]
    assert list(statistics.mean_abs_changes) == first_row["signal_steps"]
    assert groups[0].backlog_ratio[0] == first_row["backlog_strain"]
    assert groups[0].time_limit_ratio[0] == first_row["kill_strain"]


def test_read_shard_rejects_truncated_file(tmp_path):
    path = tmp_path / "shard-0.parquet"
    path.write_bytes(SAVED_SHARD_PATH.read_bytes()[:1000])

    with pytest.raises(flexhall.InputError, match=r"shard-0\.parquet is not a valid sample shard"):
        read_shard(path)


def test_find_shards_rejects_empty_directory(tmp_path):
    with pytest.raises(flexhall.InputError, match="contains no sample shards"):
        find_shards(tmp_path)
