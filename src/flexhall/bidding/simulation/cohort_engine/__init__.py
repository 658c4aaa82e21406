"""The compiled simulator, which advances jobs in cohorts."""
