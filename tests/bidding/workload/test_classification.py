import pandas as pd
import pytest
from support.factories import make_job_type, make_site

from flexhall.bidding.workload.classification import UNCLASSIFIED, classify_jobs

SITE = make_site(
    make_job_type(name="train", nodes=1),
    make_job_type(name="gpu", nodes=2),
    make_job_type(name="large", nodes=8),
)


@pytest.mark.parametrize(
    "label_columns",
    [["partition", "name"], ["name", "partition"]],
    ids=["partition_first", "name_first"],
)
def test_classify_jobs_prefers_name_then_partition_then_node_count(label_columns):
    jobs = pd.DataFrame(
        {
            "name": ["train", "other", "other", "other"],
            "partition": ["gpu", "gpu", "other", "other"],
            "nodes": [8, 8, 8, 3],
            "limit_s": 3600,
        }
    )
    type_indices = classify_jobs(SITE, jobs[[*label_columns, "nodes", "limit_s"]])
    assert type_indices.tolist() == [0, 1, 2, UNCLASSIFIED]
