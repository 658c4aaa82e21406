"""`flexhall follow`: execute a bid on a cluster by releasing held jobs and capping nodes."""
